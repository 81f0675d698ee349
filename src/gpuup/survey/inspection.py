"""The GPU code in a set of files, judged for each GPU of a machine."""

from msgspec import structs

from gpuup.binaries.inventory import Inventory
from gpuup.binaries.verdict import CodeVerdict, judge
from gpuup.catalog.targets import OVERRIDE_VARIABLE, base_target, override_value, override_verdict, parse_override
from gpuup.catalog.terms import Framework
from gpuup.survey.machine.facts import Gpu
from gpuup.survey.selection import (
    effective_variables,
    override_variable,
    select_gpus,
    target_id,
    visible_gpus,
)
from gpuup.survey.snapshot import Snapshot


class GpuVerdict(CodeVerdict, frozen=True, kw_only=True):
    index: int
    name: str
    posing: str | None = None  # the setting that makes it pose as `target`
    loads: bool | None = None  # the runtime finds its code. Under a wrong override it does, and `serves` is False


class Inspection(Inventory, frozen=True, kw_only=True):
    verdicts: tuple[GpuVerdict, ...] = ()
    notes: tuple[str, ...] = ()
    all_hidden: bool = False  # there are GPUs, and visibility variables leave none


def inspection_of(
    inventory: Inventory, snapshot: Snapshot | None, devices: tuple[str, ...] = (), framework: Framework | None = None
) -> Inspection:
    """Every visible GPU is judged, integrated ones too: HIP loads a program's code for all of them."""
    if snapshot is None:
        return Inspection(**structs.asdict(inventory))
    variables = effective_variables(snapshot)
    without_driver = [gpu for gpu in snapshot.gpus if gpu.runtime_index is None]
    gpus = select_gpus(snapshot, devices) if devices else (*visible_gpus(snapshot, variables), *without_driver)
    hidden = [gpu for gpu in snapshot.gpus if gpu not in gpus and not devices]
    notes = [f"GPU {gpu.index}, {gpu.name}, is hidden by a visibility variable and was not judged." for gpu in hidden]
    if not snapshot.gpus:
        notes.append("There is no GPU here to judge this code for. --for-gpu describes one.")
    verdicts = tuple(_verdict(inventory, gpu, snapshot, framework) for gpu in gpus)
    all_hidden = bool(hidden) and not gpus
    return Inspection(**structs.asdict(inventory), verdicts=verdicts, notes=tuple(notes), all_hidden=all_hidden)


def _verdict(inventory: Inventory, gpu: Gpu, snapshot: Snapshot, framework: Framework | None) -> GpuVerdict:
    variables = effective_variables(snapshot)
    target = target_id(gpu, variables)
    if target is None:
        verdict = CodeVerdict(target="unknown", level="unknown", serves=None, reason="this GPU's target is not known")
        return GpuVerdict(**structs.asdict(verdict), index=gpu.index, name=gpu.name)
    verdict = judge(inventory, target, driver=snapshot.driver_version(gpu.vendor), framework=framework)
    posing, loads = None, verdict.serves
    if variable := override_variable(gpu, variables):
        posing = f"{variable}={variables[variable]}"
        loads = parse_override(variables[variable]) is not None and loads
        as_itself = target_id(gpu, {name: value for name, value in variables.items() if OVERRIDE_VARIABLE not in name})
        verdict = _under_override(verdict, judge(inventory, as_itself or target, framework=framework), posing)
    return GpuVerdict(**structs.asdict(verdict), index=gpu.index, name=gpu.name, posing=posing, loads=loads)


def _under_override(posed: CodeVerdict, own: CodeVerdict, setting: str) -> CodeVerdict:
    """The runtime loads whatever the override names; whether the GPU can run that is another matter."""
    actual, target = base_target(own.target), base_target(posed.target)
    advice = ""
    if own.serves:
        advice = " Without it the GPU is served."
    elif own.override:
        advice = f" Use {override_value(own.override)}."
    if parse_override(setting.partition("=")[2]) is None:
        reason = f"the runtime does not start with {setting}, which is not a version such as 10.3.0.{advice}"
        return structs.replace(posed, level="none", serves=False, override=None, reason=reason.rstrip("."))
    safety = override_verdict(actual, target)
    if safety == "needless":
        return posed
    if not posed.serves:
        reason = f"{posed.reason.partition('. With ')[0]}. {setting} makes this {actual} pose as {target}.{advice}"
        level = "none" if posed.level == "override" else posed.level
        return structs.replace(posed, level=level, override=None, reason=reason.rstrip("."))
    if safety == "safe" or (own.refused and own.override == target):
        return structs.replace(
            posed,
            level="override",
            override=target,
            reason=f"{posed.reason}, and {setting} makes this {actual} pose as that",
        )
    outcome = "cannot run" if safety == "wrong" else "runs only some of"
    reason = f"with {setting} the runtime loads code for {target}, but {actual} {outcome} that code.{advice}"
    level, serves = ("none", False) if safety == "wrong" else ("partly", None)
    return structs.replace(posed, level=level, serves=serves, reason=reason.rstrip("."))
