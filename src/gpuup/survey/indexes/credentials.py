"""Keeps the secret parts of URLs apart from the addresses that are printed and stored."""

import hashlib
import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

from gpuup.support.secrets import remember_secret

VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")

# The last "@" before the path ends the login, so a password may hold one.
_PARTS = re.compile(r"(?P<scheme>[\w+.-]+://)(?:(?P<login>[^/]*)@)?(?P<host>[^/?#]*)(?P<rest>.*)", re.DOTALL)
_URL_IN_TEXT = re.compile(r"\b[\w+.-]{1,20}://[^\s\"]+")
_HOST = re.compile(r"(?:\[[^]]+\]|[^:]*)(?::\d*)?")
_MARKED_TOKEN = re.compile(
    r"(?:(?<=/t/)|(?<=/token/)|(?<=/tokens/)|(?<=/auth/))[^/?#$]{6,}(?=/)"
    r"|(?<=/)(?:hf_|gh[pousr]_|github_pat_|glpat-|gldt-|pypi-)[\w.-]{16,}(?=/)"
)
# Hosted indexes put a token where a folder's name would be. Names seldom mix this many letters and digits.
_LIKELY_TOKEN = re.compile(
    r"(?<=/)(?=[\w=-]*(?:[A-Za-z]{20}|(?:\d+[A-Za-z_-]+){2}\d|(?=[^\W_]*\d)[^\W_]{10}))[\w=-]{12,}(?=/|$)"
)
_QUERY_TOKEN = re.compile(r"(?i)([?&][\w.-]*(?:token|signature|sig|secret|password|credential|key|auth)=)([^&#$]+)")


class Credentials:
    """The logins and tokens that were taken out of URLs. It cannot be encoded, and prints none of them."""

    def __init__(self) -> None:
        self._logins: dict[str, str] = {}  # by printable address
        self._prefixes: dict[str, str] = {}  # the real start of an address, by its printable start

    def __bool__(self) -> bool:
        return bool(self._logins or self._prefixes)

    def __or__(self, other: "Credentials") -> "Credentials":
        both = Credentials()
        both._logins = self._logins | other._logins
        both._prefixes = self._prefixes | other._prefixes
        return both

    def take(self, url: str, variables: Mapping[str, str], *, is_index: bool = False) -> str:
        """Keep the secrets of `url`, and return it without its login and with `${NAME}` in place of each token."""
        parts = _PARTS.fullmatch(url)
        if parts is None or VARIABLE.search(parts["host"]):
            url = expand(url, variables)
            parts = _PARTS.fullmatch(url)
        if parts is None or url.startswith("file:"):
            return expand(url, variables)
        if not _HOST.fullmatch(parts["host"]) and "@" in parts["rest"]:
            # A password with a bare "/", "?" or "#". The login is quoted for the server below.
            login, _, place = url.removeprefix(parts["scheme"]).rpartition("@")
            return self.take(f"{parts['scheme']}{quote(login, safe=':%${}')}@{place}", variables, is_index=is_index)
        origin = parts["scheme"] + parts["host"]
        address = origin + self._take_tokens(origin, parts["rest"], variables, is_index=is_index)
        if not parts["login"]:
            return address
        if "ssh" in parts["scheme"] and ":" not in parts["login"]:  # "git@" is part of the address.
            return address.replace("://", f"://{expand(parts['login'], variables)}@", 1)
        fields = [unquote(field) for field in expand(parts["login"], variables).split(":", 1)]
        quoted = [quote(field, safe="") for field in fields]
        self._logins[_without_vcs(address).partition("#")[0].rstrip("/")] = ":".join(quoted)
        remember_secret(fields[-1] or fields[0])
        return address

    def reveal(self, text: str) -> str:
        """Return `text` with the logins and tokens back in its URLs. It must not be printed or stored."""
        text = _URL_IN_TEXT.sub(lambda url: self._with_login(url[0]), text)
        for shown in sorted(self._prefixes, key=len, reverse=True):
            text = text.replace(shown, self._prefixes[shown])
        return text

    def conceal(self, text: str) -> str:
        """Return `text`, which another program wrote, with its URLs as `take` would give them."""
        for login in self._logins.values():
            text = text.replace(f"://{login}@", "://")
        for shown, real in sorted(self._prefixes.items(), key=lambda pair: len(pair[1]), reverse=True):
            text = text.replace(real, shown)
        return text

    def _take_tokens(
        self, origin: str, rest: str, variables: Mapping[str, str], *, is_index: bool, attempt: int = 0
    ) -> str:
        # Variables in a file's name or a revision are versions, which uv and the lock need as they are.
        if not is_index and (name := re.search(r"[^/?#]*(?=[?#]|$)", rest)):
            rest = rest[: name.start()] + expand(name[0], variables) + rest[name.end() :]
        values = dict(variables)

        def placeholder(token: str) -> str:
            # The name depends on the place alone, so a lock outlives a change of token.
            place = f"{origin} {attempt} {len(values) - len(variables)}"
            name = f"GPUUP_TOKEN_{hashlib.sha256(place.encode()).hexdigest()[:6].upper()}"
            values[name] = token
            return f"${{{name}}}"

        shown = _MARKED_TOKEN.sub(lambda token: placeholder(token[0]), rest)
        if is_index:
            shown = _LIKELY_TOKEN.sub(lambda token: placeholder(token[0]), shown)
        shown = _QUERY_TOKEN.sub(lambda pair: pair[1] + placeholder(pair[2]), shown)
        if found := [name for name in VARIABLE.finditer(shown) if values.get(name[1])]:
            start = origin.partition("://")[2] + shown[: found[-1].end()]
            real = expand(start, values)
            is_name_taken = self._prefixes.setdefault(start, real) != real
            if is_name_taken and len(values) > len(variables):
                return self._take_tokens(origin, rest, variables, is_index=is_index, attempt=attempt + 1)
            for name in found:
                remember_secret(values[name[1]])
        return shown

    def _with_login(self, url: str) -> str:
        """Add the login of the most similar address on the same server, as pip does for an index's files."""
        plain = _without_vcs(url).split("/")

        def shared_folders(address: str) -> int:
            pairs = list(zip(address.split("/"), plain, strict=False))
            return next((at for at, (ours, theirs) in enumerate(pairs) if ours != theirs), len(pairs))

        nearest = max(self._logins, key=shared_folders, default=None)
        if nearest is None or nearest.split("/")[:3] != plain[:3]:
            return url
        return url.replace("://", f"://{self._logins[nearest]}@", 1)


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Return `text` with each `${NAME}` that has a value replaced, as pip does."""
    return VARIABLE.sub(lambda name: variables.get(name[1]) or name[0], text)


def _without_vcs(url: str) -> str:
    return re.sub(r"^\w+\+", "", url)
