"""Adds to a snapshot all that `doctor` needs to know of the installed frameworks, without importing one."""

import os
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from gpuup.binaries.collector import AlreadyRead
from gpuup.binaries.installed import scan_framework
from gpuup.binaries.inventory import Inventory
from gpuup.catalog.terms import Framework
from gpuup.catalog.vendors import vendor_record
from gpuup.process.together import in_background
from gpuup.survey.environment.assignments import find_assignments
from gpuup.survey.environment.evidence import RuntimeAnswer, Stack
from gpuup.survey.environment.stack_files import read_stack_files
from gpuup.survey.environment.stack_kernels import extension_kernels, framework_kernels
from gpuup.survey.environment.surroundings import read_surroundings
from gpuup.survey.machine.runtimes import CudaQuestion
from gpuup.survey.selection import effective_variables
from gpuup.survey.snapshot import Snapshot


class HeadStart:
    """The work that is done while NVIDIA's driver wakes. `early` is a snapshot taken without asking it."""

    def __init__(
        self,
        asked: CudaQuestion,
        early: Snapshot,
        frameworks: Collection[Framework] | None,
        variables: Mapping[str, str],
    ) -> None:
        self.asked = asked
        self._early = early
        self.surroundings = in_background(read_surroundings, early)
        self.stacks = read_stack_files(early, frameworks, {**variables, **effective_variables(early)})
        folders = early.environment.site_packages if early.environment else ()
        shared: AlreadyRead = {}  # Frameworks use the same libraries of the vendor's.
        self.scanned = {
            stack.framework: scan_framework(folders, stack.framework, already_read=shared)
            for stack in self.stacks
            if stack.vendor
        }

    def holds_for(self, snapshot: Snapshot) -> bool:
        """Whether the driver's answer left all that this work rests on as it was."""

        def kinds(seen: Snapshot) -> set[object]:
            return {(gpu.vendor, gpu.integrated, gpu.runtime_index is None) for gpu in seen.gpus}

        return kinds(snapshot) == kinds(self._early)


def add_stacks(
    snapshot: Snapshot,
    *,
    frameworks: Collection[Framework] | None = None,
    variables: Mapping[str, str] = os.environ,
    ahead: HeadStart | None = None,
) -> Snapshot:
    """Leaves a snapshot that is not live as it is: its paths are another machine's."""
    if snapshot.origin != "live":
        return snapshot
    variables = {**variables, **effective_variables(snapshot)}
    has_cuda = (
        any(vendor_record(gpu.vendor).driver_limits_builds for gpu in snapshot.gpus)
        or snapshot.nvidia_driver is not None
    )
    asked = ahead.asked if ahead else None
    if asked is None or not asked.holds_for(variables):
        asked = CudaQuestion(variables) if has_cuda or snapshot.host.wsl else None
    is_ready = ahead is not None and ahead.holds_for(snapshot)
    surroundings = ahead.surroundings if ahead and is_ready else in_background(read_surroundings, snapshot)
    stacks = read_stacks(snapshot, frameworks, variables, ahead)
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
    ahead: HeadStart | None = None,
) -> tuple[Stack, ...]:
    """The snapshot's environment must lie on this machine; its GPUs may be another's."""
    stacks = (
        ahead.stacks
        if ahead and ahead.holds_for(snapshot)
        else read_stack_files(snapshot, frameworks, variables or effective_variables(snapshot))
    )
    return tuple(
        _with_kernels(stack, snapshot, ahead.scanned.get(stack.framework) if ahead else None) for stack in stacks
    )


def _with_kernels(stack: Stack, snapshot: Snapshot, scanned: Inventory | None) -> Stack:
    extensions = (
        replace(extension, kernels=extension_kernels(extension.files, stack, snapshot))
        for extension in stack.extensions
    )
    return replace(stack, kernels=framework_kernels(stack, snapshot, scanned), extensions=tuple(extensions))


def _with_own_driver(stack: Stack, cuda: RuntimeAnswer | None, variables: Mapping[str, str]) -> Stack:
    """An RPATH or a preload can lead a framework to another libcuda than a bare process finds."""
    library = stack.library("libcuda.so")
    if cuda is None or library is None or os.path.realpath(library.path) == os.path.realpath(cuda.library or "/"):
        return stack
    return replace(stack, cuda=CudaQuestion(variables, library.path).answer())
