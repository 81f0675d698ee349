"""A cluster check as terminal text, short enough to read for hundreds of nodes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar, get_args

from msgspec.structs import replace

from gpuup.catalog.packages import framework_names
from gpuup.catalog.vendors import vendors
from gpuup.cluster.compare import ClusterCheck, Difference, NodeFinding, NodeGroup, NodeStatus
from gpuup.cluster.facts import without_name
from gpuup.cluster.launchers.hostlist import compress
from gpuup.report.findings import render_findings, tally
from gpuup.report.page import LABEL_WIDTH, Page
from gpuup.support.text import count, shortened

T = TypeVar("T")

# Without -v, at most this many of each are shown.
_GROUPS, _DIFFERENCES, _PROBLEMS, _FULL_FINDINGS, _FINDINGS = 5, 4, 4, 2, 5
_LONGEST_HOSTLIST, _LONGEST_VALUE = 60, 70
_LABELS = {"unreachable": "lost", "not proven": "untried"}


def render_cluster_check(page: Page, check: ClusterCheck, *, verbose: bool = False) -> None:
    if check.groups:
        _render_usual(page, check, verbose)
    shown, rest = _split(check.groups[1:], _GROUPS, verbose)
    for group in shown:
        _render_odd(page, group, verbose)
    if rest:
        nodes = [node for group in rest for node in group.nodes]
        facts = list(dict.fromkeys(each.fact for group in rest for each in group.differences))
        page.labelled("odd", f"{_counted(nodes)}, in {count(len(rest), 'more group')}")
        page.text(f"they differ in {shortened(', '.join(facts), 2 * _LONGEST_VALUE)}", indent=LABEL_WIDTH)
    _render_problems(page, check, verbose)
    for caution in check.cautions:
        page.labelled("note", caution)
    render_node_findings(page, [each for each in check.findings if verbose or each.severity != "note"], verbose=verbose)
    page.blank()
    page.text(_summary(check))


def render_node_findings(page: Page, findings: Sequence[NodeFinding], *, verbose: bool) -> None:
    shown, rest = _split(findings, _FINDINGS, verbose)
    for position, finding in enumerate(shown):
        named = replace(finding, summary=f"{hosts(finding.nodes, whole=verbose)}: {finding.summary}")
        if position <= _FULL_FINDINGS or verbose:
            page.blank()
        if position < _FULL_FINDINGS or verbose:
            render_findings(page, [named if verbose else replace(named, evidence=named.evidence[:3])])
        else:
            page.labelled(named.severity, f"{named.summary}  [{named.id}]")
    if rest:
        page.text(f"and {count(len(rest), 'more finding')}; -v shows all", indent=LABEL_WIDTH)


def hosts(nodes: Sequence[str], *, whole: bool = False) -> str:
    """Return a host list, cut short if the names do not compress."""
    shown = len(nodes)
    while len(text := compress(nodes[:shown])) > _LONGEST_HOSTLIST and shown > 1 and not whole:
        shown = shown * 4 // 5
    return text if shown == len(nodes) else f"{text} and {len(nodes) - shown} more"


def _render_usual(page: Page, check: ClusterCheck, verbose: bool) -> None:
    usual, nodes = check.usual, check.groups[0].nodes
    all_well = all(node.status == "ok" for node in check.nodes if node.name in nodes)
    page.labelled("ok" if all_well and not check.groups[1:] else "usual", _counted(nodes, whole=verbose))
    if verbose:
        for name, value in usual.items():
            page.text(f"{name}: {value}", indent=LABEL_WIDTH)
        return
    drivers = [f"{vendor.title} driver" for vendor in vendors()]
    headlines = (*drivers, "Python", *(f"package {name}" for name in framework_names()))
    versions = [f"{name.removeprefix('package ')} {usual[name]}" for name in headlines if name in usual]
    verdicts = [f"{name}: {value}" for name, value in usual.items() if name.startswith(("verify ", "soak"))]
    hardware = filter(None, (usual.get("GPUs", "no GPU"), usual.get("active RDMA ports")))
    for line in filter(None, map(", ".join, (hardware, versions, verdicts))):
        page.text(line, indent=LABEL_WIDTH)


def _render_odd(page: Page, group: NodeGroup, verbose: bool) -> None:
    page.labelled("odd", _counted(group.nodes, whole=verbose))
    shown, rest = _split([each for each in group.differences if each.fact != "problem"], _DIFFERENCES, verbose)
    for difference in shown:
        page.text(f"{difference.fact}: {_contrast(difference, verbose)}", indent=LABEL_WIDTH)
    if rest:
        page.text(f"and {count(len(rest), 'more difference')}; -v shows all", indent=LABEL_WIDTH)


def _contrast(difference: Difference, verbose: bool) -> str:
    value, usual = difference.value or "none", difference.usual or "none"
    if verbose or max(len(value), len(usual)) <= _LONGEST_VALUE:
        return f"{value} (usual: {usual})"
    separator = ", " if ", " in value + usual else ":"
    own, others = (text.split(separator) if text else [] for text in (difference.value, difference.usual))
    changes = {
        "adds": [part for part in own if part not in others],
        "lacks": [part for part in others if part not in own],
    }
    told = [f"{verb} {shortened(separator.join(parts), _LONGEST_VALUE)}" for verb, parts in changes.items() if parts]
    return "; ".join(told) or "the same entries in another order"


def _render_problems(page: Page, check: ClusterCheck, verbose: bool) -> None:
    """Nodes whose messages differ only in names and numbers share a line."""
    alike: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for node in check.nodes:
        failures = [
            f"{result.framework}{'' if result.gpu is None else f' on GPU {result.gpu}'}: {result.message}"
            for result in node.results
            if result.status == "failed" or (result.status != "passed" and node.status == "not proven")
        ]
        told = failures if verbose else failures[:1]
        for message in filter(None, (node.message, *told)):
            shape = without_name(message, node.name)
            label = _LABELS.get(node.status, "failed")
            alike[label, shape if verbose else re.sub(r"[0-9]+", "", shape)].setdefault(node.name, message)
    shown, rest = _split(sorted(alike.items(), key=lambda item: -len(item[1])), _PROBLEMS, verbose)
    for (label, _), messages in shown:
        message = next(iter(messages.values()))
        page.labelled(
            label, f"{hosts(list(messages), whole=verbose)}: {message if verbose else shortened(message, 200)}"
        )
    if rest:
        nodes = list(dict.fromkeys(node for _, messages in rest for node in messages))
        label = "lost" if all(label == "lost" for (label, _), _ in rest) else "failed"
        page.labelled(label, f"{hosts(nodes)}: {count(len(rest), 'other problem')}; -v shows all")


def _summary(check: ClusterCheck) -> str:
    statuses = [node.status for node in check.nodes]
    parts = [f"{statuses.count(name)} {name}" for name in get_args(NodeStatus) if name in statuses]
    return "; ".join(filter(None, (f"{count(len(statuses), 'node')}: {', '.join(parts)}", tally(check.findings)))) + "."


def _counted(nodes: Sequence[str], *, whole: bool = False) -> str:
    return hosts(nodes, whole=whole) + (f" ({len(nodes)} nodes)" if nodes[1:] else "")


def _split(items: Sequence[T], most: int, verbose: bool) -> tuple[Sequence[T], Sequence[T]]:
    """A line that says "1 more" would take the room of the one itself."""
    return (items, ()) if verbose or len(items) <= most + 1 else (items[:most], items[most:])
