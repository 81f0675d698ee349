"""Adds to a snapshot all that `doctor` needs to know of the installed frameworks, without importing one."""

import os
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from gpuup.catalog.terms import Framework
from gpuup.catalog.vendors import vendor_record
from gpuup.process.together import in_background
from gpuup.survey.environment.assignments import find_assignments
from gpuup.survey.environment.evidence import RuntimeAnswer, Stack
from gpuup.survey.environment.installed_code import InstalledCode
from gpuup.survey.environment.stack_files import read_stack_files
from gpuup.survey.environment.stack_kernels import extension_kernels, framework_kernels
from gpuup.survey.environment.surroundings import read_surroundings
from gpuup.survey.machine.cuda import CudaQuestion
from gpuup.survey.selection import effective_variables
from gpuup.survey.snapshot import Snapshot


def add_stacks(
    snapshot: Snapshot,
    *,
    frameworks: Collection[Framework] | None = None,
    variables: Mapping[str, str] = os.environ,
    asked: CudaQuestion | None = None,
    code: InstalledCode | None = None,
) -> Snapshot:
    """Leaves a snapshot that is not live as it is: its paths are another machine's.

    `asked` and `code` are work that the caller began while it waited for the snapshot.
    """
    if snapshot.origin != "live":
        return snapshot
    variables = {**variables, **effective_variables(snapshot)}
    has_cuda = (
        any(vendor_record(gpu.vendor).driver_limits_builds for gpu in snapshot.gpus)
        or snapshot.nvidia_driver is not None
    )
    if asked is None or not asked.holds_for(variables):
        asked = CudaQuestion(variables) if has_cuda or snapshot.host.wsl else None
    if code is None and snapshot.environment:
        code = InstalledCode(snapshot.environment)
    surroundings = in_background(read_surroundings, snapshot, code.addons if code else ())
    stacks = read_stacks(snapshot, frameworks, variables, code)
    cuda = asked.answer_with_culprit() if asked else None
    stacks = tuple(_with_own_driver(stack, cuda, variables) for stack in stacks)
    # A variable that a framework refuses, or that stops the driver, has shown that it bears on the stack.
    culprits = [name for stack in stacks for name in stack.refused_variables]
    culprits += [cuda.starts_without] if cuda and cuda.starts_without else []
    new = {name: variables[name] for name in culprits if name not in effective_variables(snapshot)}
    found = surroundings()
    assignments = find_assignments(new, snapshot.environment.prefix if snapshot.environment else None)
    found = replace(found, assignments=(*found.assignments, *assignments))
    return replace(snapshot, variables=snapshot.variables | new, stacks=stacks, cuda=cuda, surroundings=found)


def read_stacks(
    snapshot: Snapshot,
    frameworks: Collection[Framework] | None = None,
    variables: Mapping[str, str] | None = None,
    code: InstalledCode | None = None,
) -> tuple[Stack, ...]:
    """The snapshot's environment must lie on this machine; its GPUs may be another's."""
    if snapshot.environment is None:
        return ()
    code = code or InstalledCode(snapshot.environment)
    stacks = read_stack_files(snapshot, frameworks, variables or effective_variables(snapshot), code.addons)
    return tuple(_with_kernels(stack, snapshot, code) for stack in stacks)


def _with_kernels(stack: Stack, snapshot: Snapshot, code: InstalledCode) -> Stack:
    extensions = (
        replace(extension, kernels=extension_kernels(extension.files, stack, snapshot))
        for extension in stack.extensions
    )
    return replace(stack, kernels=framework_kernels(stack, snapshot, code), extensions=tuple(extensions))


def _with_own_driver(stack: Stack, cuda: RuntimeAnswer | None, variables: Mapping[str, str]) -> Stack:
    """An RPATH or a preload can lead a framework to another libcuda than a bare process finds."""
    library = stack.library("libcuda.so")
    if cuda is None or library is None or os.path.realpath(library.path) == os.path.realpath(cuda.library or "/"):
        return stack
    return replace(stack, cuda=CudaQuestion(variables, library.path).answer())
