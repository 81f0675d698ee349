"""Folds findings under the ones that cause them."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpuup.catalog import causes
from gpuup.catalog.finding import Finding


def folded(findings: Sequence[Finding]) -> list[Finding]:
    """Return the roots, in their order. Findings that are alike word for word count once."""
    distinct = list({(finding.id, finding.summary): finding for finding in findings}.values())
    parents = {number: _parent(number, distinct) for number in range(len(distinct))}
    consequences: dict[int, list[Finding]] = {number: [] for number, parent in parents.items() if parent is None}
    for number, parent in parents.items():
        root = parent
        while root is not None and parents[root] is not None:
            root = parents[root]
        if root is not None:
            consequences[root].append(distinct[number])
    return [replace(distinct[number], consequences=tuple(found)) for number, found in consequences.items()]


def _parent(number: int, findings: Sequence[Finding]) -> int | None:
    finding = findings[number]
    for position, other in enumerate(findings):
        if other.id == finding.id:  # A single finding then needs no catalog of causes, which is slow to load.
            continue
        # A user's catalog may hold a circle, in which neither cause is the root.
        follows = finding.id in causes.consequences(other.id) and other.id not in causes.consequences(finding.id)
        are_apart = finding.frameworks and other.frameworks and set(finding.frameworks).isdisjoint(other.frameworks)
        if follows and not are_apart and other.severity in ("error", finding.severity):
            return position
    return None
