"""The table of libraries by targets, and the verdict for each GPU."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpuup.binaries.inventory import MEMBER_MARK, GpuFile, in_order
from gpuup.binaries.verdict import Unit, frameworks_without_code, missing_folders, units_of
from gpuup.catalog.targets import base_target
from gpuup.report.page import LABEL_WIDTH, Page
from gpuup.support.text import count, listed, version_numbers
from gpuup.survey.inspection import GpuVerdict, Inspection

_WIDTH = 80
_NAME_WIDTH = 34
_KINDS = (("gfx", "gfx"), ("sm_", "sm_"), ("compute_", "PTX"), ("amdgcn", "amdgcn"))
_LEVELS = {
    "native": "runs natively",
    "compatible": "runs compatible code",
    "jit": "runs after JIT compilation",
    "override": "runs only with an override",
    "partly": "has only some of the kernels",
    "none": "is not served",
    "unknown": "cannot be judged",
}
_MOST_GAPS_SHOWN = 8
_MOST_ROWS_UNFOLDED = 12


def render_inspection(page: Page, inspection: Inspection, *, verbose: bool = False) -> None:
    units = units_of(inspection)
    with_code = [unit for unit in units if unit.file.targets]
    main = [unit for unit in with_code if not unit.library or unit.library.is_required(None)]
    shown = main if main and len(with_code) > _MOST_ROWS_UNFOLDED and not verbose else with_code
    _render_table(page, shown)
    if folded := len(with_code) - len(shown):
        page.text(f"-v adds {count(folded, 'library', 'libraries')} that no framework requires")
    _render_formats(page, inspection.files, verbose)
    if not units and not inspection.unseen:
        page.text("No GPU code was found.")
        page.text("A program may load it as it runs: name the folder of its libraries and plugins too.")
    for line in _notes(inspection, units):
        page.labelled("note", line)
    for problem in inspection.problems:
        page.labelled("error", f"{problem.path}: {problem.message}")
    alike: dict[tuple[str, str, str], list[GpuVerdict]] = {}
    for verdict in inspection.verdicts:
        alike.setdefault((verdict.name, verdict.target, verdict.reason), []).append(verdict)
    for verdicts in alike.values():
        page.blank()
        _render_verdict(page, verdicts, verbose)


def _render_table(page: Page, units: list[Unit]) -> None:
    """In bands of 80 columns, each with the libraries that have code for its targets."""
    names = _distinct_names(units)
    width = max(map(len, names), default=0)
    marks = set()
    targets = in_order(target for unit in units for target in unit.file.targets)
    for corner, columns in _bands(targets, _WIDTH - max(width, len("amdgcn"))):
        page.verbatim(corner.rjust(width) + "".join(f" {label}" for label in columns.values()))
        for name, unit in zip(names, units, strict=True):
            cells = [_mark(unit.file, target) for target in columns]
            if set(cells) != {"."}:
                marks.update(cells)
                padded = (f" {cell:^{len(label)}}" for cell, label in zip(cells, columns.values(), strict=True))
                page.verbatim(name.ljust(max(width, len(corner))) + "".join(padded))
        page.blank()
    if "+" in marks:
        page.text("# in nearly all of its containers, + in some of them, . in none")


def _bands(targets: Sequence[str], room: int) -> Iterator[tuple[str, dict[str, str]]]:
    for prefix, corner in _KINDS:
        columns: dict[str, str] = {}
        for target in (target for target in targets if target.startswith(prefix)):
            label = target.removeprefix(prefix)
            if columns and sum(len(each) + 1 for each in (*columns.values(), label)) > room:
                yield corner, columns
                columns = {}
            columns[target] = label
        if columns:
            yield corner, columns


def _mark(file: GpuFile, target: str) -> str:
    held = sum(group.containers for group in file.groups if target in group.targets)
    return "#" if held >= 0.8 * file.containers else "+" if held else "."


def _distinct_names(units: list[Unit]) -> list[str]:
    """Libraries of one name are told apart by the nearest part of their paths that differs."""
    repeats = Counter(unit.name for unit in units)
    names = []
    for unit in units:
        name = unit.name
        if repeats[name] > 1:
            parts = unit.file.path.replace(MEMBER_MARK, "/").split("/")
            others = [
                other.file.path.replace(MEMBER_MARK, "/").split("/") for other in units[:200] if other.name == name
            ]
            own = [part for part in parts if not all(part in other for other in others)]
            name = f"{own[-1]}:{name}" if own else name
        half = (_NAME_WIDTH - 2) // 2
        names.append(name if len(name) <= _NAME_WIDTH else f"{name[:half]}..{name[-half:]}")
    return names


def _render_formats(page: Page, files: Sequence[GpuFile], verbose: bool) -> None:
    with_code = [file for file in files if file.groups]
    if verbose:
        for file in with_code:
            page.verbatim(file.path)
            page.text(_formats([file]), indent=2)
            for group in file.groups[:12]:
                place = ", loaded on demand" if group.on_demand else ""
                page.text(f"{group.containers:>5} with {' '.join(group.targets)}{place}", indent=2)
    elif with_code:
        page.text(f"{count(len(with_code), 'file')}, {_formats(with_code)}")


def _formats(files: Sequence[GpuFile]) -> str:
    containers = sum(file.containers for file in files if not file.counted_in_host)
    parts = [
        f"{count(containers, 'container')} ({', '.join(sorted({each for file in files for each in file.formats}))})"
    ]
    if ptx := {group.ptx_version for file in files for group in file.groups if group.ptx_version}:
        parts.append(f"PTX {'up to ' if len(ptx) > 1 else ''}{max(ptx, key=version_numbers)}")
    if versions := sorted({version for file in files for version in file.code_object_versions}):
        parts.append("code object " + ", ".join(f"v{version}" for version in versions))
    return ", ".join(parts)


def _notes(inspection: Inspection, units: list[Unit]) -> Iterator[str]:
    for package in inspection.packages:
        if package.cuda and inspection.unseen:
            yield f"{package.name} {package.version} is built with CUDA {package.cuda}."
        if package.device_extras:
            yield f"{package.name} {package.version} offers device packages for {' '.join(package.device_extras)}."
    for unit in units:
        if unit.file.kpack_paths and not unit.file.targets:
            yield f"{unit.name} keeps its kernels in {unit.file.kpack_paths[0]}, and no such archive was found."
    if not inspection.unseen:
        for folder in missing_folders(units):
            yield f"No {folder.name} were found beside {folder.beside}, so they were not judged."
    for framework in frameworks_without_code(inspection, units):
        yield f"{framework} has no GPU code of its own here, so no verdict speaks for it."
    for line in inspection.unseen:
        yield f"{line}. Pass --download to read it."
    yield from inspection.notes


def _render_verdict(page: Page, verdicts: list[GpuVerdict], verbose: bool) -> None:
    verdict = verdicts[0]
    label = "ok" if verdict.serves else "warning" if verdict.serves is None else "error"
    target = base_target(verdict.target)
    gpu = verdict.name if target in verdict.name else f"{verdict.name} ({'as ' if verdict.posing else ''}{target})"
    number = f" ({len(verdicts)} GPUs)" if verdicts[1:] else ""
    page.labelled(label, f"{gpu}{number} {_LEVELS[verdict.level]}")
    page.text(f"{verdict.reason}.", indent=LABEL_WIDTH)
    if len(verdict.libraries) < 2:
        return
    rows = [row for row in verdict.libraries if verbose or (row.required and row.level not in ("native", "compatible"))]
    rows.sort(key=lambda row: (not row.required, bool(row.serves)))
    shown = rows if verbose else rows[:_MOST_GAPS_SHOWN]
    for row in shown:
        optional = "" if row.required else " (not required)"
        page.labelled(row.level, f"{row.name}{optional}", width=12, indent=LABEL_WIDTH)
    if not verbose and (spare := [row.name for row in verdict.libraries if not row.required and not row.serves]):
        page.text(f"Gaps that do not count: {listed(spare, 4)}.", indent=LABEL_WIDTH)
