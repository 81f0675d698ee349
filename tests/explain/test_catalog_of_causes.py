import json
import re
import runpy
import shlex
from collections import Counter

import click
import pytest

from gpuup.catalog.causes import all_signatures, causes, consequences, contexts, kinds, symptoms
from gpuup.catalog.loading import DATA_FOLDER
from gpuup.cli.main import gpuup as top_command
from gpuup.explain.evidence import expanded
from gpuup.explain.log_templates import expression, fill, landmarks, name_pattern, value_names
from gpuup.support.files import read_toml
from tests.helpers.logs import LOGS, SAMPLES

VALUES = {"framework": "jax", "module": "torch", "recipe": "tensorflow", "built": "migraphx", "target": "gfx906"}
VALUES |= {"add_on": "torchvision"}

# What the catalog adds to the values of a log.
DERIVED = (
    *("driver_cuda", "target", "minimum_driver", "override", "first_toolkit"),
    *("library_title", "library_release", "wheel", "system_package", "framework", "add_on"),
)


def test_every_template_can_be_searched_for():
    lists = [entry.signatures for entry in (*causes(), *symptoms(), *contexts().values())]
    lists += [(*cause.clues, *cause.unless) for cause in causes()]
    lists += [(*symptom.needs, *symptom.unless) for symptom in symptoms()]
    for template in expanded(template for templates in lists for template in templates):
        assert landmarks(template)
        assert "@" not in re.sub(r"@(?:GLIBC|DESKTOP|ROCR|hip_|\()|root@|/@|\+@", "", expression(template).pattern)


def test_each_use_of_a_kind_can_match():
    for kind in kinds().values():
        assert all(kind.value in value_names(template) for template in kind.signatures)
    for entry in (*causes(), *symptoms()):
        for kind, _, names in (text[1:].partition(":") for text in entry.signatures if text.startswith("@")):
            assert kind in kinds() and "@" not in (name_pattern(names).pattern if names else "")


def test_no_cause_follows_from_itself():
    assert [
        entry.id for entry in causes() if any(entry.id in consequences(own) for own in consequences(entry.id))
    ] == []


def test_each_signature_was_found_upstream():
    found = json.loads((LOGS / "signature_sources.json").read_text(encoding="utf-8"))
    assert all_signatures() == found.keys(), "run scripts/check_signatures.py"


def test_no_id_is_defined_twice():
    entries = [entry for path in (DATA_FOLDER / "causes").glob("*.toml") for entry in read_toml(path, "")["causes"]]
    names = Counter(name for entry in entries for name in (entry["id"], *entry.get("aliases", ())))
    assert [name for name, times in names.items() if times > 1] == []


def test_entries_refer_only_to_what_exists():
    ids = {cause.id for cause in causes()}
    assert {name for cause in causes() for name in (*cause.explains, *cause.follows_from)} <= ids
    assert {name for context in contexts().values() for name in context.rules_out} <= ids | contexts().keys()
    assert {name for symptom in symptoms() for name in symptom.causes} <= ids
    assert {name for cause in causes() for name in cause.contexts} <= contexts().keys()


def test_each_cause_that_a_log_can_show_has_a_sample_and_a_check():
    shown = {cause.id for cause in causes() if cause.signatures}
    shown |= {name for symptom in symptoms() for name in symptom.causes}
    assert shown - {cause for cause, _ in SAMPLES} == set()
    assert [cause.id for cause in causes() if not (cause.confirm and cause.sources)] == []


def test_sentences_ask_only_for_values_that_can_be_known():
    for cause in causes():
        shared = [template for symptom in symptoms() if cause.id in symptom.causes for template in symptom.signatures]
        known = {*DERIVED, "built"}.union(*map(value_names, expanded((*cause.signatures, *shared))))
        assert set().union(*map(value_names, (*cause.details, *cause.advice))) <= known, cause.id


def suggested_commands():
    prose = " ".join(f"{cause.fix} {cause.confirm}" for cause in causes())
    printed = {fill(command, VALUES) for cause in causes() for command in cause.commands}
    return sorted(printed), sorted(set(re.findall(r"`(gpuup [\w-]+ [^`]+)`", prose)))


@pytest.mark.parametrize("line", sorted({line for group in suggested_commands() for line in group}))
def test_suggested_command_parses(line):
    program, *words = shlex.split(line)
    assert program == "gpuup"
    command, context = top_command, click.Context(top_command)
    while isinstance(command, click.Group) and words and (inner := command.get_command(context, words[0])):
        command, words = inner, words[1:]
    assert command is not top_command
    command.make_context("gpuup", words, parent=context)


def test_the_page_of_causes_is_fresh():
    script = runpy.run_path(str(LOGS.parents[2] / "scripts" / "write_causes_page.py"))
    assert script["PAGE"].read_text() == script["render"](), "run scripts/write_causes_page.py"
