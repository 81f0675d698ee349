import re
from functools import cache

import jsonschema

from gpuup.cli.schema import OUTPUTS, schema_of
from tests.helpers.real_parts import ROOT


@cache
def _validator(name):
    return jsonschema.Draft202012Validator(schema_of(name))


def check_schema(name, document):
    _validator(name).validate(document)
    return document


def manual_table(heading):
    """The rows of the table in docs/api.md whose first column has this heading."""
    table = re.search(rf"(?m)^\|{heading}\|.*\n.*\n((?:\|.*\n)+)", (ROOT / "docs" / "api.md").read_text())[1]
    return [row.strip("|").split("|") for row in table.splitlines()]


@cache
def documented_codes():
    return {code for _, codes in manual_table("About") for code in re.findall(r"`(.+?)`", codes)}


def check_output(words, document):
    """Validates what `gpuup WORDS` printed."""
    if document.get("error"):
        assert document["error"]["code"] in documented_codes()
    if document.keys() == {"schema", "error"}:
        return check_schema("error", document)
    if words[0] == "schema":
        return document
    if words[0] == "snapshot" and "path" not in document:
        return check_schema("snapshot-file", document)
    if words[:2] == ["image", "run"] and "--dry-run" not in words:
        return check_schema("verify", document)
    names = (*(f"{words[0]}-{word.removeprefix('--')}" for word in words[1:]), words[0])
    return check_schema(next(name for name in names if name in OUTPUTS), document)
