"""Packages that do not fit each other, hide each other, or changed since they were verified."""

import os
import re
import shlex
from collections.abc import Iterator

from gpuup.catalog.builds import releases
from gpuup.catalog.finding import Finding
from gpuup.catalog.packages import PackageRecord, package_record
from gpuup.catalog.targets import OVERRIDE_VARIABLE
from gpuup.catalog.terms import Severity
from gpuup.catalog.vendors import is_runtime_distribution, vendor_of_pinned, visibility_variables
from gpuup.doctor.case import Case, Checks, Fix, finding
from gpuup.doctor.fixes import (
    change_packages,
    change_variables,
    conda_program,
    gpuup_command,
    path_starting_with,
    replan,
    take_off_path,
)
from gpuup.support.text import listed, normalise_name, version_numbers
from gpuup.survey.environment.distributions import requirements_of
from gpuup.survey.environment.facts import Distribution
from gpuup.survey.environment.settings import has_old_hook

_PIN_CAUSES = {"triton": "triton-torch-mismatch", "protobuf": "protobuf-mismatch", "keras": "keras-mismatch"}


def module_shadowed(case: Case) -> Iterator[Finding]:
    on_path = [os.path.normpath(entry) for entry in case.variables.get("PYTHONPATH", "").split(":") if entry]
    for name, path in case.around.shadowing_modules.items():
        stacks = [
            stack
            for stack in case.stacks
            if name in (stack.framework, package_record(stack.framework).compiled_part, "numpy")
        ]
        if not stacks or any(stack.editable for stack in stacks):
            continue
        module = os.path.dirname(path) if path.endswith("/__init__.py") else path
        folder = os.path.dirname(module)
        if folder in on_path:
            fix = take_off_path(case, "PYTHONPATH", [folder])
        elif module == path:
            fix = Fix("Rename it:", (shlex.join(("mv", "-n", path, f"{folder}/my_{os.path.basename(path)}")),))
        else:
            fix = Fix(f"Start Python in another folder than {folder}.")
        summary = f"`import {name}` finds {module}, not the installed package"
        yield finding("module-shadowed", summary, fix=fix, stacks=stacks)


def install_shadowed(case: Case) -> Iterator[Finding]:
    """A copy in ~/.local or on PYTHONPATH wins over the environment's own."""
    if (environment := case.environment) is None:
        return
    for hidden in environment.shadowed:
        used = case.package(hidden.name)
        stacks = [stack for stack in case.stacks if hidden.name == stack.package]
        if not (used and stacks and hidden.location.startswith(environment.site_packages[:1])):
            continue
        folder = os.path.dirname(used.location)
        if used.version == hidden.version:
            continue
        if folder == os.path.dirname(hidden.location):
            fix = replan(case, [stacks[0].framework], f"Delete {used.location} and {hidden.location}, then:")
            summary = f"{hidden.name} is recorded twice, as {used.version} and {hidden.version}, so its files are mixed"
            yield finding("broken-install", summary, fix=fix, severity="warning", stacks=stacks)
            continue
        yield finding(
            "module-shadowed",
            f"{used.name} {used.version} in {folder} hides the environment's own {hidden.version}",
            fix=Fix("Uninstall that copy, or have Python ignore it:", ("export PYTHONNOUSERSITE=1",))
            if folder == environment.user_site
            else take_off_path(case, "PYTHONPATH", [folder]),
            severity="warning",
            stacks=stacks,
        )


def files_missing(case: Case) -> Iterator[Finding]:
    for stack in case.stacks:
        if stack.build is not None or stack.editable:
            continue
        causes = package_record(stack.framework).causes
        if "off_import_path" in causes and (folder := case.around.system_migraphx):
            value = path_starting_with(case, "PYTHONPATH", folder)
            fix = change_variables(case, {"PYTHONPATH": value}, f"Put {folder} on PYTHONPATH.")
            summary = f"the module of {stack.framework} is in {folder}, off the import path"
            yield finding(causes["off_import_path"], summary, fix=fix, stacks=[stack])
        elif "placeholder" in causes:
            fix = replan(case, [stack.framework], "Install the real one, from its makers:")
            yield finding(causes["placeholder"], f"{stack.title} is an empty placeholder", fix=fix, stacks=[stack])
        else:
            again = change_packages(case, "", install=[f"{stack.package}=={stack.version}"], again=True)
            fix = replan(case, [stack.framework], "Install it again:").after(*again.remedies)
            summary = f"{stack.title} is recorded as installed, but its files are gone"
            yield finding("broken-install", summary, fix=fix, stacks=[stack])


def overwritten_builds(case: Case) -> Iterator[Finding]:
    for stack in case.stacks:
        record = package_record(stack.framework)
        copies = [package for package in case.packages if record.is_provided_by(package.name)]
        # On Arm and Windows `tensorflow` is only a name for another of these packages.
        if len(copies) < 2 or any(copy.name in " ".join(copies[0].requires) for copy in copies[1:]):
            continue
        keep = next((copy for copy in copies if copy.name in record.gpu_variants), copies[0])
        yield finding(
            record.causes.get("overwritten", "broken-install"),
            f"{listed(f'{copy.name} {copy.version}' for copy in copies)} overwrite each other's files",
            fix=change_packages(
                case,
                f"Remove them all and install only {keep.name}:",
                uninstall=[copy.name for copy in copies],
                install=[f"{keep.name}=={keep.version}"],
            ),
            severity="error" if stack.overwritten and case.vendors else "warning",
            stacks=[stack],
        )


def numpy_too_new(case: Case) -> Iterator[Finding]:
    numpy = case.package("numpy")
    if numpy is None or version_numbers(numpy.version) < (2,):
        return
    for stack in case.stacks:
        package, first = case.compiled_package(stack), package_record(stack.framework).first_for_numpy_2
        if package and first and version_numbers(package.version) < version_numbers(first):
            fix = change_packages(case, f"Upgrade to {package.name} {first} or later, or go back:", install=["numpy<2"])
            upgrade = replan(case, [stack.framework], "Other packages here need NumPy 2, so upgrade this one:")
            texts = (text for other in case.packages for text in other.requires)
            is_needed = any(re.match(r"numpy[^;]*>=\s*2[^;]*$", text) for text in texts)
            is_imported = "numpy" in package_record(stack.framework).imports
            yield finding(
                "numpy2-abi",
                f"{package.name} {package.version} was built for NumPy 1, and NumPy {numpy.version} is installed",
                "Its import fails." if is_imported else "Its tensors cannot pass to or from NumPy.",
                fix=upgrade if is_needed else fix.otherwise(*upgrade.remedies),
                stacks=[stack],
            )


def dependency_too_new(case: Case) -> Iterator[Finding]:
    """Yield a finding for each package that the framework's requirements allow, and that is known to break it."""
    for stack in case.stacks:
        package = case.package(stack.package)
        if package is None or package.installer == "conda":
            continue
        reported = {name for name, _, _ in unmet(case, package)}
        for name, ceiling in _ceilings(stack.framework, package.version):
            found = case.package(name)
            if found and name not in reported and version_numbers(found.version) >= version_numbers(ceiling):
                yield finding(
                    "dependency-too-new",
                    f"{stack.title} does not work with {name} {found.version}, although its requirements allow that",
                    fix=change_packages(case, "Install an older release:", install=[f"{name}<{ceiling}"]),
                    severity="error" if name in package_record(stack.framework).imports else "warning",
                    stacks=[stack],
                )


def _ceilings(framework: str, version: str) -> Iterator[tuple[str, str]]:
    """Yield each package's first release that is too new for this one. `numpy_too_new` covers NumPy 2."""
    minor = version_numbers(version)[:2]
    needs = next((row.needs for known, row in releases(framework).items() if known.release[:2] == minor), {})
    for name, specifier in needs.items():
        if specifier.startswith("<") and "=" not in specifier and (name, specifier) != ("numpy", "<2"):
            yield name, specifier[1:]


def requirements_unmet(case: Case) -> Iterator[Finding]:
    for stack in case.stacks:
        package, record = case.package(stack.package), package_record(stack.framework)
        if package is None or package.installer == "conda":
            continue
        lacking = list(unmet(case, package))
        # A private build may declare nothing. Its loaded libraries show that it is a real one.
        if not package.requires and any(library.path.startswith(case.site_packages) for library in stack.libraries):
            lacking += [(name, "", None) for name in record.imports if not case.package(name)]
        for name, specifier, found in lacking:
            maker = vendor_of_pinned(name)
            is_vendors = is_runtime_distribution(name) or maker is not None
            # Other checks tell whether the compiled part fits, and whether the vendor's libraries load.
            if name == record.compiled_part or (is_vendors and (found is None or stack.vendor not in case.vendors)):
                continue
            if found is None and name not in record.imports:
                continue
            yield finding(
                (maker and maker.causes.get("pin_conflict")) or _PIN_CAUSES.get(name, "requirement-conflict"),
                f"{stack.title} needs {name}{specifier}, "
                + (f"and {found.version} is installed" if found else "which is not installed"),
                fix=change_packages(case, "Install what it asks for:", install=[f"{name}{specifier}"]),
                severity=_severity_of_unmet(record, name, specifier, found),
                stacks=[stack],
            )


def _severity_of_unmet(record: PackageRecord, name: str, specifier: str, found: Distribution | None) -> Severity:
    if found is None:
        return "error"
    floor = re.search(r">=([\d.]+)", specifier)
    is_older = floor is not None and version_numbers(found.version) < version_numbers(floor[1])
    # From protobuf 5 on, generated code refuses a runtime of an earlier major version.
    if floor and name == "protobuf" and version_numbers(found.version)[:1] < version_numbers(floor[1])[:1] >= (5,):
        return "error"
    return "warning" if name in ("numpy", *_PIN_CAUSES) or (is_older and name in record.imports) else "note"


def unmet(case: Case, package: Distribution) -> Iterator[tuple[str, str, Distribution | None]]:
    """Yield the name and specifier of each requirement of `package` that does not hold, and what is installed."""
    python_version = case.environment.python_version if case.environment else ""
    for requirement in requirements_of(package, python_version, case.host.architecture):
        name = normalise_name(requirement.name)
        installed = case.package(name)
        if installed is None or not requirement.specifier.contains(installed.version, prereleases=True):
            # The lower bound comes first, as people write it.
            yield name, ",".join(sorted(map(str, requirement.specifier), reverse=True)), installed


def conda_mixed_with_pip(case: Case) -> Iterator[Finding]:
    if (environment := case.environment) is None:
        return
    for stack in case.stacks:
        conda_name = next(iter(package_record(stack.framework).conda_names), "")
        package = case.compiled_package(stack)
        shadowed = [copy for copy in environment.shadowed if package and copy.name == package.name]
        if (
            conda_name in environment.conda_packages
            and package
            and any(copy.installer in ("pip", "uv") for copy in (package, *shadowed))
        ):
            remove = shlex.join((conda_program(case), "remove", "-p", environment.prefix, conda_name))
            yield finding(
                "conda-pip-mix",
                f"pip installed {package.name} over conda's {conda_name} {environment.conda_packages[conda_name]}",
                "Files of both remain, and either tool may overwrite the other's at its next change.",
                fix=Fix(
                    "Remove conda's, then install it once:", (remove, gpuup_command(case, "install", stack.framework))
                ),
                severity="warning",
                stacks=[stack],
            )


def replaced_since_verified(case: Case) -> Iterator[Finding]:
    for framework, versions in case.settings.verified.items():
        changes = [
            f"{name} was {version} and is {now.version if now else 'gone'}."
            for name, version in versions.items()
            if (now := case.package(name)) is None or now.version != version
        ]
        stacks = [stack for stack in case.stacks if stack.framework == framework]
        if changes and stacks and case.snapshot.surroundings:
            yield finding(
                "build-replaced",
                f"{framework} has changed since it was verified",
                *changes[:5],
                "`uv run` and `uv sync` put this environment back to uv.lock." if case.around.uv_project else "",
                fix=Fix("Verify it again:", (gpuup_command(case, "verify", framework),)),
                severity="warning",
                stacks=stacks,
            )


def hook_is_old(case: Case) -> Iterator[Finding]:
    names = [name for name in case.settings.variables if name.startswith((OVERRIDE_VARIABLE, *visibility_variables()))]
    if names and case.snapshot.origin == "live" and has_old_hook(case.site_packages[0]):
        yield finding(
            "wrong-gfx-override" if any(OVERRIDE_VARIABLE in name for name in names) else "visible-devices-hides-gpu",
            f"an earlier gpuup's start-up hook sets {listed(names)} whatever card is there",
            fix=Fix("Its owner replaces the hook by verifying:", (gpuup_command(case, "verify"),)),
            severity="warning",
        )


def change_unfinished(case: Case) -> Iterator[Finding]:
    if change := case.around.unfinished_change:
        yield finding(
            "unfinished-change",
            f"{change} did not finish, so the environment may be half changed",
            fix=Fix("Take it back:", (gpuup_command(case, "undo"),)),
        )


CHECKS: Checks = {
    "packages": (
        change_unfinished,
        module_shadowed,
        files_missing,
        overwritten_builds,
        numpy_too_new,
        dependency_too_new,
        install_shadowed,
        requirements_unmet,
        conda_mixed_with_pip,
        replaced_since_verified,
        hook_is_old,
    )
}
