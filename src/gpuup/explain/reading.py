"""Names the causes of a log."""

import io
import re
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import IO

from msgspec import Struct

from gpuup.catalog.causes import Cause, all_signatures, causes, causes_by_name, contexts, symptoms
from gpuup.catalog.finding import Finding
from gpuup.catalog.packages import framework_names
from gpuup.catalog.targets import vendor_of
from gpuup.catalog.vendors import vendors
from gpuup.explain.evidence import FITTED, Evidence, Factors, MachineFacts, expanded
from gpuup.explain.log_input import Log
from gpuup.explain.log_scan import Sighting, scan
from gpuup.explain.ranking import OWN_ERROR, Certainty, Suspect, rank
from gpuup.explain.structure import ERROR_TEMPLATES, decisive_error, is_mention, lines_of_passed_tests, read_ending
from gpuup.explain.values import filled_sentences, first_command, with_derived
from gpuup.support.errors import InputError
from gpuup.support.redaction import Redactor, names_in

_MOST_QUOTES = 3
_MOST_LINE_NUMBERS = 20
_SITE_PACKAGES = r"{folder:(?<![\w./-])/[\w./+@~-]{1,300}?/(?:site|dist)}-packages/"
_LEADS = {"certain": "", "confirmed": "Found on this machine: ", "likely": "Most likely: ", "possible": "Or else: "}
# With a smaller share than this, the best guess for the training reports was wrong more often than right.
_CLEAR_SHARE = 0.4


class LogFinding(Finding, frozen=True, kw_only=True):
    certainty: Certainty
    share: float = 1  # a guess's part of the scores of its message's causes
    aliases: tuple[str, ...] = ()
    values: dict[str, str] = {}  # the log's target, library, versions and so on
    sources: tuple[str, ...] = ()


class LogLine(Struct, frozen=True, kw_only=True):
    line: int
    place: str  # "line 12", or in a notebook "cell 3, line 2"
    text: str


class Explanation(Struct, frozen=True, kw_only=True):
    findings: tuple[LogFinding, ...]
    first_error: LogLine | None = None  # the error that ended the run; set only if no finding is an error
    lines: int = 0
    damage: str = ""  # why a compressed log could not be read to its end

    @property
    def shows_failure(self) -> bool:
        return self.first_error is not None or any(finding.severity == "error" for finding in self.findings)


class Reading:
    """What a log holds. It is read once, and can then be explained with or without a machine's state."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._scan = scan(log, *_catalog_templates())
        once, passed = _catalog_templates()[1], lines_of_passed_tests(self._scan)
        sightings = {
            template: [seen for seen in found if template in once or not (is_mention(seen) or seen.line in passed)]
            for template, found in self._scan.sightings.items()
        }
        self._evidence = Evidence(sightings, read_ending(self._scan))
        lines = [*self._scan.tail, *(seen.text for found in self._scan.sightings.values() for seen in found)]
        self._redactor = Redactor(users=names_in("\n".join(lines)))

    def site_packages(self) -> set[str]:
        """Return the Python environments that the log's paths lie in."""
        return {seen.values["folder"] + "-packages" for seen in self._evidence.seen([_SITE_PACKAGES])}

    def frameworks(self) -> list[str]:
        """Return the frameworks that the log names."""
        return [name for name in framework_names() if self.shows(name)]

    def shows(self, context: str) -> bool:
        return bool(self._evidence.seen([f"@{context}"]))

    def explain(
        self,
        confirmed: Sequence[Finding] | None = None,
        *,
        known: Mapping[str, str] | None = None,
        machine: MachineFacts | None = None,
        factors: Factors = FITTED,
    ) -> Explanation:
        on_machine = _by_cause(confirmed or ())
        roots = {name: tuple(_by_cause(root.consequences)) for name, root in on_machine.items()}
        machine = machine or _machine_of(known or {})
        evidence = replace(self._evidence, on_machine=roots, machine=machine, factors=factors)
        suspects = rank(evidence)
        findings = tuple(self._finding(each, known or {}, on_machine.get(each.cause.id)) for each in suspects)
        unknown = None
        if all(finding.severity != "error" for finding in findings):
            own = [seen for suspect in suspects if suspect.cause.id == OWN_ERROR for seen in suspect.sightings]
            explained = [seen for suspect in suspects for seen in suspect.sightings if seen not in own]
            if error := decisive_error(evidence.sightings, evidence.ending, explained) or next(iter(own), None):
                text = self._redactor.text(error.text)
                unknown = LogLine(line=error.line, place=self._log.place(error.line), text=text)
        return Explanation(findings=findings, first_error=unknown, lines=self._scan.lines, damage=self._log.damage)

    def _finding(self, suspect: Suspect, known: Mapping[str, str], local: Finding | None = None) -> LogFinding:
        cause = suspect.cause
        own = with_derived(self._redactor.value(_values(suspect.sightings)))
        values = with_derived(_of_vendor(cause, self._background(suspect, known)) | own)
        quotes = _quotes(suspect.sightings)
        evidence = [f"{self._log.place(seen.line)}: {self._redactor.text(seen.text)}" for seen in quotes]
        if local:
            evidence += [f"on this machine: {text}" for text in (local.summary, *local.evidence)]
        general_fix = " ".join([*filled_sentences(cause.advice, values), cause.fix])
        return LogFinding(
            id=cause.id,
            aliases=cause.aliases,
            severity="note" if cause.severity == "note" else suspect.severity,
            certainty=suspect.certainty,
            share=suspect.share,
            summary=_lead(suspect) + " ".join([cause.meaning, *filled_sentences(cause.details, own)]),
            evidence=tuple(evidence),
            fix=local.fix if local else general_fix,
            commands=local.commands if local and local.commands else first_command(cause.commands, values),
            confirm=cause.confirm if suspect.certainty in ("likely", "possible") else "",
            consequences=tuple(self._finding(consequence, known) for consequence in suspect.consequences),
            lines=tuple(sorted({seen.line for seen in suspect.sightings})[:_MOST_LINE_NUMBERS]),
            values=own,
            sources=cause.sources,
        )

    def _background(self, suspect: Suspect, known: Mapping[str, str]) -> dict[str, str]:
        """Return values from the rest of the log, or from the caller, for a message that lacks them."""
        from gpuup.catalog.recipes import recipes

        values = _values(self._evidence.seen(f"@{name}" for name in contexts())) | dict(known)
        named = self.frameworks()
        quoted = [name for name in named if any(name in seen.text.lower() for seen in suspect.sightings)]
        if choice := quoted or (named if len(named) == 1 else []):
            values.setdefault("framework", choice[0])
        if "recipe" in known or self.shows("source-build"):
            values["built"] = values.get("recipe") or values.get("framework", "")
        values.setdefault("recipe", values.get("framework", ""))
        return {
            name: value
            for name, value in values.items()
            if name not in ("built", "recipe") or (value and value != "cmake" and value in recipes())
        }


def _machine_of(known: Mapping[str, str]) -> MachineFacts:
    maker = vendor_of(known["target"]) if "target" in known else None
    return MachineFacts(contexts={vendor.name: vendor.name == maker for vendor in vendors()} if maker else {})


def explain_text(
    text: str, *, confirmed: Sequence[Finding] | None = None, known: Mapping[str, str] | None = None
) -> Explanation:
    """Return the causes of the errors in a log.

    `confirmed` is what doctor found on the log's machine: it chooses among a message's causes. `known` holds values
    that the log may lack, such as `target`, `framework` and `recipe`.
    """
    return read_text(text).explain(confirmed, known=known)


def read_text(text: str | bytes | BaseException) -> Reading:
    """Return the reading of a log's content, or of an exception with its traceback and the exceptions behind it."""
    if isinstance(text, BaseException):
        text = "".join(traceback.format_exception(text))
    return read_log(io.BytesIO(text.encode(errors="replace") if isinstance(text, str) else text))


def read_log(source: Path | IO[bytes]) -> Reading:
    if not isinstance(source, Path):
        return Reading(Log(source, "the input"))
    try:
        with source.open("rb") as stream:
            return Reading(Log(stream, str(source)))
    except OSError as error:
        raise InputError(
            f"cannot read the log {source}: {error.strerror}",
            hint="Name a file that you may read, or pipe the text in: COMMAND 2>&1 | gpuup explain",
        ) from error


@cache
def _catalog_templates() -> tuple[tuple[str, ...], frozenset[str]]:
    """Return all templates, and those of which it only matters whether they occur."""
    quoted = {*all_signatures(), *ERROR_TEMPLATES, _SITE_PACKAGES}
    context = {template for cause in causes() for template in (*cause.clues, *cause.unless)}
    context |= {template for symptom in symptoms() for template in (*symptom.needs, *symptom.unless)}
    context = set(expanded([*context, *(f"@{name}" for name in contexts())]))
    return tuple(sorted(quoted | context)), frozenset(context - quoted)


def _lead(suspect: Suspect) -> str:
    is_open = suspect.certainty == "likely" and suspect.share < _CLEAR_SHARE
    is_harmless = suspect.cause.severity == "note" and suspect.cause.id != OWN_ERROR
    return ("Perhaps: " if is_open else _LEADS[suspect.certainty]) + ("Harmless: " if is_harmless else "")


def _by_cause(findings: Sequence[Finding]) -> dict[str, Finding]:
    known = causes_by_name()
    found: dict[str, Finding] = {}
    for finding in findings:
        if finding.id in known and finding.severity != "note":
            found.setdefault(known[finding.id].id, finding)
    return found


def _of_vendor(cause: Cause, values: dict[str, str]) -> dict[str, str]:
    """Return the values without a target of a vendor that this cause is not about."""
    is_foreign = "target" in values and vendor_of(values["target"]) not in cause.contexts
    return {name: value for name, value in values.items() if not (is_foreign and name == "target")}


def _values(sightings: Sequence[Sighting]) -> dict[str, str]:
    """Return the first value of each name, since signatures are listed with the most telling first."""
    return {name: value for seen in reversed(sightings) for name, value in seen.values.items()}


def _quotes(sightings: Sequence[Sighting]) -> list[Sighting]:
    """Return a few different lines. Ranks and retries repeat one message with other numbers."""
    different: dict[str, Sighting] = {}
    for seen in sightings:
        if all(not kept.line <= seen.line <= kept.last_line for kept in different.values()):
            different.setdefault(re.sub(r"\d+", "", seen.text), seen)
    return sorted(list(different.values())[:_MOST_QUOTES], key=lambda seen: seen.line)
