"""The settings of torch's allocator, and the add-ons that are compiled against torch."""

import re
from collections.abc import Iterator

from gpuup.catalog.finding import Finding, Remedy
from gpuup.catalog.packages import package_record, packages
from gpuup.catalog.targets import target_version, vendor_of
from gpuup.catalog.vendors import vendor_record
from gpuup.doctor.case import Case, Checks, Fix, finding, named
from gpuup.doctor.fixes import change_packages, correct_or_unset, gpuup_command, setting
from gpuup.support.text import listed, version_numbers
from gpuup.survey.environment.evidence import Extension, Stack

_ALLOCATOR_OPTION = re.compile(r"(\w+):(\[[^\]]*\]|[^,]*)(?:,|$)")
_BOOLEAN, _WHOLE = "True|False", r"\d+"
# c10/core/AllocatorConfig.cpp and c10/cuda/CUDAAllocatorConfig.cpp
_ALLOCATOR_VALUES = {
    "backend": ("native|cudaMallocAsync|hipMallocAsync", "native or cudaMallocAsync"),
    "max_split_size_mb": (r"0*([2-9]\d|[1-9]\d{2,})", "20 or more"),
    "garbage_collection_threshold": (r"0?\.\d*[1-9]\d*", "a number between 0 and 1"),
    "expandable_segments": (_BOOLEAN, "True or False, with a capital"),
    "pinned_use_cuda_host_register": (_BOOLEAN, "True or False, with a capital"),
    "pinned_use_background_threads": (_BOOLEAN, "True or False, with a capital"),
    "pinned_num_register_threads": (_WHOLE, "a power of two"),
}


def torch_allocator(case: Case) -> Iterator[Finding]:
    stack = case.stack("torch")
    if stack is None or stack.vendor not in case.vendors:
        return
    own = ["PYTORCH_HIP_ALLOC_CONF"] if case.startup(stack).runtime_title == "HIP" else []
    for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", *own):
        text = case.variables.get(name, "").replace(" ", "")
        if fault := _allocator_fault(text, stack):
            yield finding(
                "bad-variable-value",
                f"{setting(case, name)} makes {stack.title} fail as it starts the GPU",
                fault,
                fix=correct_or_unset(case, name),
                stacks=[stack],
            )


def _allocator_fault(text: str, stack: Stack) -> str:
    if rest := _ALLOCATOR_OPTION.sub("", text):
        return f"It takes option:value pairs between commas, and {rest!r} is not one."
    for option, value in _ALLOCATOR_OPTION.findall(text):
        pattern, expected = _ALLOCATOR_VALUES.get(option, (".+", "a value"))
        if option in stack.unknown_options:
            return f"This release has no option {option}."
        if not re.fullmatch(pattern, value):
            return f"{option} takes {expected}, not {value!r}."
    return ""


def extension_unfit(case: Case) -> Iterator[Finding]:
    if (stack := case.stack("torch")) is None:
        return
    for extension in stack.extensions:
        entry, title = packages().get(extension.name), f"{extension.name} {extension.version}"
        cause = (entry.causes if entry else {}).get("host_mismatch", "extension-torch-mismatch")
        problems = [problem for problem in extension.problems if problem.name != "libcuda.so.1"]
        lacks = [symbol for problem in problems for symbol in problem.lacks]
        missing = [problem.name for problem in problems if problem.trouble == "missing"]
        if extension.name == "bitsandbytes" and not extension.files and stack.vendor in case.vendors and stack.vendor:
            platform = vendor_record(stack.vendor).platform_title
            summary = f"{title} has no library for {platform} {stack.runtime}, which torch uses"
            fix = change_packages(case, "Upgrade it:", install=[f"bitsandbytes>{extension.version}"])
            yield finding(cause, summary, fix=fix, severity="warning", stacks=[stack])
        elif problems:
            yield finding(
                "cxx11-abi-mismatch" if extension.other_string_abi else cause,
                f"{title} was built for another torch than {stack.version}, and its compiled part cannot load",
                f"It needs {listed(lacks, 1)}, which this torch does not define." if lacks else "",
                f"It needs {listed(missing, 3)}, which this torch does not bring." if missing else "",
                "It uses the other of the two C++ string ABIs (_GLIBCXX_USE_CXX11_ABI)."
                if extension.other_string_abi
                else "",
                *(f"{problem.name}: {problem.detail}." for problem in problems if problem.detail),
                _wanted_torch(case, extension),
                fix=_rebuild(case, stack, extension),
                stacks=[stack],
            )


def _wanted_torch(case: Case, extension: Extension) -> str:
    if (package := case.package(extension.name)) is None:
        return ""
    pins = (re.match(r"torch\s*\(?\s*(==[^;)\s]+)", text) for text in package.requires)
    return next((f"It asks for torch{pin[1]}." for pin in pins if pin), "")


def _rebuild(case: Case, stack: Stack, extension: Extension) -> Fix:
    release = version_numbers(stack.version)
    if extension.name == "torchvision" and release[:1] == (2,) and len(release) > 1:
        # Its releases ran in step with torch's up to 2.14. Within them, the resolver finds the one for this torch.
        wanted = f"torchvision==0.{release[1] + 15}.*" if release[1] < 15 else "torchvision>=0.29"
        if case.startup(stack).is_default_build and "+" not in getattr(case.package("torch"), "version", "+"):
            pin = f"torch=={stack.version.partition('+')[0]}"
            fix = change_packages(case, "Install the release that goes with this torch:", install=[wanted, pin])
            return Fix(fix.text, fix.commands, (Remedy(install=(wanted,)),))
    if extension.name in ("torchvision", "torchaudio"):
        return Fix("Install the two together:", (gpuup_command(case, "install", "torch", "--with", extension.name),))
    if extension.name not in packages():  # An index may have another project of this name.
        folder = next((addon.folder for addon in case.around.addons if addon.name == extension.name), None)
        commands = (gpuup_command(case, "install", folder),) if folder else ()
        return Fix(f"Install it again from its source, so that it is compiled against torch {stack.version}.", commands)
    python = case.environment.python if case.environment else "python"
    return Fix(
        f"Install its wheel for torch {stack.version}, or compile it against this one: `{python} -m pip install "
        "--force-reinstall --no-deps --no-cache-dir --no-build-isolation "
        f"--no-binary {extension.name} {extension.name}`."
    )


def extension_without_kernels(case: Case) -> Iterator[Finding]:
    if (stack := case.stack("torch")) is None:
        return
    for extension in stack.extensions:
        entry = packages().get(extension.name)
        oldest = entry.oldest_gpu if entry and vendor_of(entry.oldest_gpu or "") == stack.vendor else None
        for target, gpu in case.working_targets(stack.vendor).items():
            kernels = next((each for each in extension.kernels if each.target == target), None)
            is_too_old = bool(oldest and target and target_version(target) < target_version(oldest))
            own = stack.kernels_for(target)
            if (own and own.serves is False) or not (is_too_old or (kernels and kernels.serves is False)):
                continue
            variable = package_record(stack.framework).target_variables[gpu.vendor]
            value = re.sub(r"^sm_(\d+)(\d)$", r"\1.\2", gpu.target or "")
            yield finding(
                "extension-no-kernels",
                f"{extension.name} {extension.version} has no code that the {named(gpu)} can run",
                f"It is built for {listed(kernels.built_for, 10)}." if kernels else "",
                fix=f"It needs {oldest} or later. Use torch's own scaled_dot_product_attention instead."
                if is_too_old
                else f"Install a release that serves this GPU, or compile it with {variable}={value}.",
                severity="warning",
                stacks=[stack],
            )


CHECKS: Checks = {"variables": (torch_allocator,), "libraries": (extension_unfit, extension_without_kernels)}
