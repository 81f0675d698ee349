"""Which variables' values may be shown. Any other could be a secret, whatever its variable is called."""

import os
import re
from collections.abc import Mapping

from gpuup.support.secrets import is_secret_variable
from gpuup.survey.environment.variables import read_variables

SEARCH_PATHS = ("LD_PRELOAD", "LD_LIBRARY_PATH", "PYTHONPATH", "PATH")
_HARMLESS_VALUE = re.compile(r"[-+]?[\d.]{0,5}[a-zA-Z]{0,2}|true|false|on|off|yes|no|[cg]pu", re.IGNORECASE)
_NAMES_A_PLACE = re.compile(r"DIR|HOME|PATH|ROOT|CACHE|FILE")
_SHORTEST_MASKED = 8  # A shorter value would often be a word of the output by chance.


def is_path(name: str, value: str) -> bool:
    """Tell a path from a key in Base64, which can start with a slash too."""
    is_absolute = value.startswith("/") and ":" not in value
    return is_absolute and (os.path.exists(f"/{value.split('/')[1]}") or bool(_NAMES_A_PLACE.search(name)))


def may_show(name: str, value: str) -> bool:
    is_plain = read_variables({name: value}) or is_path(name, value) or _HARMLESS_VALUE.fullmatch(value)
    return bool(is_plain) and not is_secret_variable(name)


def masked(text: str, variables: Mapping[str, str]) -> str:
    """Return a run's output with $NAME for each value that may not be shown. Parts of paths stay."""
    for name, value in variables.items():
        if len(value) >= _SHORTEST_MASKED and value in text and name not in SEARCH_PATHS and not may_show(name, value):
            text = f"${name}".join(re.split(rf"(?<![\w/.-]){re.escape(value)}(?![\w/-]|\.\w)", text))
    return text
