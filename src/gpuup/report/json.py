"""The one JSON object that a command prints."""

import json

import msgspec

from gpuup.support.secrets import hide_secrets

OUTPUT_VERSION = 1


def to_json(value: object) -> str:
    """Return a Struct or a dictionary as JSON in ASCII, so that no control character reaches a terminal."""
    from gpuup.support.redaction import map_strings

    document = map_strings(msgspec.to_builtins(value, enc_hook=str), hide_secrets)
    # JSON has no NaN or infinity, and Python's encoder has no setting that writes null for them.
    finite = json.loads(json.dumps(document), parse_constant=lambda _: None)
    return json.dumps({"schema": OUTPUT_VERSION, **finite}, indent=2)
