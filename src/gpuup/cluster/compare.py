"""Diagnoses each node's answer, groups the nodes that are alike, and says how the others differ. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct
from msgspec.structs import fields, replace

from gpuup.bench.soak_rules import CardSoak
from gpuup.catalog.finding import Finding, gravest_first
from gpuup.catalog.packages import framework_names
from gpuup.catalog.terms import Severity
from gpuup.catalog.vendors import cautions_for
from gpuup.cluster.facts import facts_of, rounded_sizes
from gpuup.cluster.launchers.hostlist import compress, natural_order
from gpuup.cluster.node import NodeAnswer
from gpuup.doctor.diagnose import diagnose
from gpuup.verification.result import Result, failure_log
from gpuup.verification.verdict import Verdict, verdict_of

# An "odd" node only differs from the largest group.
NodeStatus = Literal["ok", "odd", "not proven", "failed", "unreachable"]


class NodeFinding(Finding, frozen=True, kw_only=True):
    """A cause that these nodes share, in the words of the first."""

    nodes: tuple[str, ...] = ()


class Node(Struct, frozen=True, kw_only=True):
    name: str
    status: NodeStatus
    verdict: Verdict | None = None
    message: str = ""
    results: tuple[Result, ...] = ()
    soak: tuple[CardSoak, ...] = ()


class Difference(Struct, frozen=True, kw_only=True):
    """None means that those nodes lack the thing."""

    fact: str
    value: str | None
    usual: str | None


class NodeGroup(Struct, frozen=True, kw_only=True):
    """Nodes that agree in every fact."""

    nodes: tuple[str, ...]
    hostlist: str
    differences: tuple[Difference, ...] = ()  # from the first group


class ClusterCheck(Struct, frozen=True, kw_only=True):
    ok: bool
    nodes: tuple[Node, ...]
    groups: tuple[NodeGroup, ...]  # the largest first
    usual: dict[str, str]  # the facts of the first group
    findings: tuple[NodeFinding, ...]
    cautions: tuple[str, ...]


def compare_nodes(answers: Sequence[NodeAnswer], *, ignore: Sequence[str] = ()) -> ClusterCheck:
    """Return each node's state and the groups of like nodes. `ignore` holds patterns of facts that may differ."""
    answers = sorted(answers, key=lambda answer: natural_order(answer.node))
    findings = {answer.node: findings_of(answer) for answer in answers}
    nodes = {answer.node: _node(answer, findings[answer.node]) for answer in answers}
    sizes = rounded_sizes(answer.snapshot for answer in answers if answer.snapshot)
    facts = {answer.node: facts_of(answer, findings[answer.node], sizes) for answer in answers if answer.snapshot}
    compared = {name for some in facts.values() for name in some}
    compared = {name for name in compared if not any(fnmatchcase(name.lower(), pattern.lower()) for pattern in ignore)}
    alike = defaultdict(list)
    for node, some in facts.items():
        alike[frozenset(item for item in some.items() if item[0] in compared)].append(node)
    members = sorted(alike.values(), key=lambda names: (-len(names), nodes[names[0]].status != "ok"))
    usual = facts[members[0][0]] if members else {}
    groups = tuple(
        NodeGroup(
            nodes=tuple(names), hostlist=compress(names), differences=_differences(facts[names[0]], usual, compared)
        )
        for names in members
    )
    for name in (name for names in members[1:] for name in names if nodes[name].status == "ok"):
        nodes[name] = replace(nodes[name], status="odd")
    return ClusterCheck(
        ok=all(node.status == "ok" for node in nodes.values()),
        nodes=tuple(nodes.values()),
        groups=groups,
        usual=usual,
        findings=shared_findings(findings),
        cautions=cautions_for(gpu.vendor for answer in answers if answer.snapshot for gpu in answer.snapshot.gpus),
    )


def findings_of(answer: NodeAnswer) -> tuple[Finding, ...]:
    if not answer.snapshot:
        return ()
    diagnosed = diagnose(answer.snapshot, log=failure_log(answer.results), purpose="collectives")
    return (*(finding for card in answer.soak for finding in card.findings), *diagnosed)


def shared_findings(by_node: Mapping[str, Iterable[Finding]]) -> tuple[NodeFinding, ...]:
    """Return a finding for each cause: the gravest first, then the most widespread."""
    cases: defaultdict[tuple[str, Severity], dict[str, Finding]] = defaultdict(dict)
    for node, findings in by_node.items():
        for finding in findings:
            cases[finding.id, finding.severity].setdefault(node, finding)
    shared = [on_nodes(next(iter(found.values())), found) for found in cases.values()]
    return tuple(sorted(shared, key=lambda finding: (gravest_first(finding.severity), -len(finding.nodes))))


def on_nodes(finding: Finding, nodes: Iterable[str]) -> NodeFinding:
    return NodeFinding(**{field.name: getattr(finding, field.name) for field in fields(Finding)}, nodes=tuple(nodes))


def _node(answer: NodeAnswer, findings: Sequence[Finding]) -> Node:
    verdict = verdict_of(answer.results) if answer.results else None
    status: NodeStatus = "ok"
    if not answer.snapshot:
        status = "unreachable"
    elif answer.problem or verdict is Verdict.FAILED or any(finding.severity == "error" for finding in findings):
        status = "failed"
    elif (verdict and not verdict.is_success()) or any(card.verdict != "passed" for card in answer.soak):
        status = "not proven"
    return Node(
        name=answer.node,
        status=status,
        verdict=verdict,
        message=answer.problem,
        results=answer.results,
        soak=answer.soak,
    )


def _differences(facts: Mapping[str, str], usual: Mapping[str, str], compared: set[str]) -> tuple[Difference, ...]:
    # One changed framework brings dozens of changed packages, so the others come after all else.
    frameworks = {f"package {name}" for name in framework_names()}
    names = sorted({**usual, **facts}, key=lambda name: name.startswith("package ") and name not in frameworks)
    return tuple(
        Difference(fact=name, value=facts.get(name), usual=usual.get(name))
        for name in names
        if name in compared and facts.get(name) != usual.get(name)
    )
