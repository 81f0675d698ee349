"""The keys and error codes that docs/api.md promises."""

import re

import pytest

from gpuup.cli.schema import OUTPUTS, schema_of
from tests.helpers.real_parts import ROOT
from tests.helpers.schemas import documented_codes, manual_table

PLAN = "--dry-run --offline"


def types_in(schema, part):
    """The object types that a part of the schema is, or is a list of."""
    if "$ref" in part:
        return [schema["$defs"][part["$ref"].rpartition("/")[2]]]
    inner = [*part.get("anyOf", ()), *filter(None, [part.get("items")])]
    return [found for each in inner for found in types_in(schema, each)]


def has_path(name, keys):
    schema = schema_of(name)
    parts = [schema]
    for key in keys:
        owners = [owner.get("properties", {}) for part in parts for owner in types_in(schema, part)]
        parts = [properties[key] for properties in owners if key in properties]
    return bool(parts)


@pytest.mark.parametrize(("command", "text"), manual_table("Command"))
def test_the_keys_in_the_manual_are_in_the_schemas(command, text):
    first, *inside = re.findall(r"`(\w+)", command)
    for clause in text.split(";"):
        name, keys = first, re.findall(r"`(\w+)", clause)
        if f"{first}-{keys[0]}" in OUTPUTS:
            name = f"{first}-{keys.pop(0)}"
        owner = [keys.pop(0)] if re.match(r"\s*`\w+\[\]`(:|, each)", clause) else []
        assert [key for key in keys if not has_path(name, [*inside, *owner, key])] == []
    assert not has_path(first, ["no_such_key"])


def test_the_codes_in_the_manual_are_those_in_the_source():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    caught = {"no-framework-for-conda"}
    assert set(re.findall(r'\bcode ?= ?"([a-z-]+)"', source)) - caught == documented_codes()


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (f"install jax==0.11.2 --for-gpu sm_35 {PLAN}", "no-plan"),
        (f"install torch==1.0 --for-gpu sm_90 {PLAN}", "no-plan"),
        (f"install jax --for-gpu A770 {PLAN}", "no-plan"),
        (f"install torch --sysroot . --require-gpu {PLAN}", "no-gpu"),
        ("verify --env absent", "no-environment"),
        ("status --env absent", "no-environment"),
        ("doctor --env .", "no-environment"),
    ],
)
def test_a_failure_has_its_code(here, tmp_path, words, code):
    (tmp_path / "sys").mkdir()
    assert here(*words.split(), "--json").json["error"]["code"] == code
