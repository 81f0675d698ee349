"""Turns what a probe reported, and how it ended, into a result."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from gpuup.process.records import MARK, read_records
from gpuup.process.run import Outcome
from gpuup.support.text import printable
from gpuup.survey.machine.facts import Gpu
from gpuup.verification.result import NO_DEVICE, Check, Result, Status

# A context and the libraries' workspaces fit in this.
ROOM_FOR_A_PROBE = 2 << 30
# A driver keeps less than this for itself on a GPU that no program has opened.
_IDLE_MEMORY = 64 << 20
_KEPT_LINES = 60
_LONGEST_LINE = 2000
_LONGEST_QUOTE = 240

_WATCHDOG_FIRED = re.compile(r"^Timeout \([\d:.]+\)!$", re.MULTILINE)
_PYTHONS_OWN = re.compile(
    r"\s|\.\.\.|Traceback \(|(Current t|T)hread 0x|Stack \(|Timeout \(|Extension modules:|Fatal Python error"
    r"|During handling of the above|The above exception was|Current thread's C stack|-{5}|For simplicity, JAX"
)


class Record(Check, frozen=True, kw_only=True):
    """One of a probe's events: start, check, version, device, plan or end."""

    event: str
    name: str = ""
    status: Status = "failed"
    version: str | None = None
    on_gpu: bool = False
    is_model: bool = False  # A device's name is the GPU's own, and not a provider's or an ordinal.
    planned: dict[str, bool] = {}  # These checks are to come, each with whether it is core.


def judge(framework: str, outcome: Outcome, gpu: Gpu | None, *, timeout: float) -> Result:
    records = list(read_records(outcome.stdout, Record))
    last = {record.event: record for record in records}
    checks = [_check(record) for record in records if record.event == "check"]
    if cut_short := _interrupted_check(records, outcome, timeout):
        checks.append(cut_short)
    planned, reported = last["plan"].planned if "plan" in last else {}, {check.name for check in checks}
    never_ran = [name for name in planned if name not in reported]
    checks += [Check(name=name, status="skipped", core=planned[name], message="it never ran") for name in never_ran]
    device = last.get("device", Record(event="device", name=NO_DEVICE))
    result = Result(
        framework=framework,
        device=f"{gpu.name} ({device.name})" if gpu and device.on_gpu and not device.is_model else device.name,
        on_gpu=device.on_gpu,
        status="passed",
        checks=tuple(checks),
        gpu=gpu.index if gpu else None,
        version=last["version"].version if "version" in last else None,
        import_seconds=next((c.seconds for c in checks if c.name == "import" and c.status == "passed"), None),
    )
    if failure := result.first_failure:
        message = failure.message if failure.message.startswith("it runs on ") else f"{failure.name}: {failure.message}"
        return replace(result, status="failed", message=message, output=last_output(outcome.stderr))
    computed = [check for check in checks if check.core and check.name in planned]
    if not computed or any(check.status != "passed" for check in computed):
        return replace(result, status="skipped", message="its core checks did not all run")
    return result


def unless_busy(result: Result, readings: Sequence[Gpu]) -> Result:
    """Return a failure as "skipped" if a reading of its GPU shows that other programs can have caused it."""
    failures = [check for check in result.checks if check.status == "failed"]
    why = next(filter(None, map(why_busy, readings)), None)
    if why is None or any(check.wrong_numbers or check.conclusive or check.name == "import" for check in failures):
        return result
    checks = tuple(replace(check, status="skipped") if check in failures else check for check in result.checks)
    return replace(result, status="skipped", checks=checks, message=f"the GPU is busy: {why}")


def why_busy(gpu: Gpu) -> str | None:
    """Return what the device itself reports that would keep a probe out."""
    # An integrated GPU takes more of the host's memory when its own is full.
    if gpu.memory_bytes is None or gpu.memory_used_bytes is None or gpu.integrated:
        return None
    if gpu.exclusive and gpu.memory_used_bytes > _IDLE_MEMORY:
        return "another program holds it in exclusive mode"
    if gpu.memory_bytes - gpu.memory_used_bytes < min(ROOM_FOR_A_PROBE, gpu.memory_bytes // 4):
        return "other programs have taken its memory"
    return None


def last_output(text: str) -> str:
    """Return the start and the end of a probe's output: one often holds the cause, and the other the consequence."""
    lines = list(dict.fromkeys(line[:_LONGEST_LINE] for line in text.splitlines() if line.strip() and MARK not in line))
    if len(lines) > _KEPT_LINES:
        lines[_KEPT_LINES // 2 : -_KEPT_LINES // 2] = ["..."]
    return printable("\n".join(lines))


def library_lines(text: str) -> list[str]:
    """Return the libraries' own messages, each once and shortened, without Python's stacks."""
    lines = dict.fromkeys(line for line in text.splitlines() if line and not _PYTHONS_OWN.match(line))
    return [printable(without_middle(line)) for line in lines]


def without_middle(text: str) -> str:
    """Return the text without its middle, where a compiler quotes whole instructions."""
    half = _LONGEST_QUOTE // 2
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:half]} ... {text[-half:]}"


def _check(record: Record) -> Check:
    return Check(**{name: getattr(record, name) for name in Check.__struct_fields__})


def _interrupted_check(records: Sequence[Record], outcome: Outcome, timeout: float) -> Check | None:
    """Return the step in which the probe crashed, hung or exited."""
    steps = [record for record in records if record.event in ("start", "check", "end")]
    last = steps[-1] if steps else Record(event="start", name="start")
    if last.event == "end" and outcome.ok:
        return None
    name = {"start": last.name, "check": f"after {last.name}", "end": "exit"}[last.event]
    ending, core = f"the process {outcome.ending}", True
    if outcome.timed_out or _WATCHDOG_FIRED.search(outcome.stderr):
        ending = f"timed out after {outcome.seconds if outcome.timed_out else timeout:.0f} s"
        # A slow machine is no reason to distrust a stack whose compiler is optional.
        core = last.core or name != "jit"
    last_words = library_lines(outcome.stderr.rpartition(f"{MARK}{last.name}\n")[2])[-1:]
    return Check(name=name, status="failed", core=core, message=": ".join([ending, *last_words]), ended_process=True)
