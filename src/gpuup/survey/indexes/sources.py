"""Where packages come from: gpuup's options, the options of requirements files, and uv's and pip's settings."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec import Struct, field
from msgspec.structs import replace

from gpuup.process.run import run
from gpuup.process.uv_program import usual_uv_cache, uv_program
from gpuup.support.errors import InputError
from gpuup.survey.indexes.credentials import VARIABLE, Credentials, expand
from gpuup.survey.indexes.pip_settings import Option, pip_options

MIRRORS_VARIABLE = "GPUUP_INDEX_MIRRORS"

_UV_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_CONFIG_FILE")
_UV_VARIABLE_FOR = {
    "cert": ("SSL_CERT_FILE",),
    "client-cert": ("SSL_CLIENT_CERT",),
    "proxy": ("HTTPS_PROXY", "HTTP_PROXY"),
    "keyring-provider": ("UV_KEYRING_PROVIDER",),
    "uploaded-prior-to": ("UV_EXCLUDE_NEWER",),
}
_PRERELEASES = {"pre": "allow", "all-releases": "allow", "only-final": "disallow"}


class Sources(Struct, frozen=True, kw_only=True):
    """The places to search. Once `find_sources` has made it, every string in it may be printed and stored."""

    index_url: str | None = None  # None leaves the default index to uv and its settings.
    find_links: tuple[str, ...] = ()  # gpuup's own option, whose wheels are preferred.
    offline: bool = False
    extra_indexes: tuple[str, ...] = ()  # The first wins where two have the same release.
    other_links: tuple[str, ...] = ()  # From requirements files and pip's settings; they rank with the indexes.
    no_index: bool = False
    strategy: str | None = None  # uv's --index-strategy.
    prefers_wheels: bool = False  # pip's --prefer-binary, which uv lacks.
    mirrors: dict[str, str] = {}
    arguments: tuple[str, ...] = ()  # What pip's other options mean to `uv pip`.
    variables: dict[str, str] = {}
    credentials: Credentials = field(default_factory=Credentials)

    def uv_variables(self) -> dict[str, str]:
        """Return the variables that send uv to these places. They hold the secrets, which `ps` does not show there."""
        links = (place.replace(",", "%2C") for place in map(as_url, (*self.find_links, *self.other_links)))
        variables = {
            **self.variables,
            "UV_DEFAULT_INDEX": self.index_url or "",
            "UV_EXTRA_INDEX_URL": " ".join(self.extra_indexes),
            "UV_INDEX_STRATEGY": self.strategy or "",
            "UV_OFFLINE": "1" if self.offline else "",
        }
        revealed = {name: self.credentials.reveal(value) for name, value in variables.items()}
        revealed["UV_FIND_LINKS"] = ",".join(map(self.credentials.reveal, links))
        return {name: value for name, value in revealed.items() if value}

    def uv_arguments(self) -> list[str]:
        """Return the arguments that `uv pip compile` and `uv pip install` need beside the variables."""
        return [*self.arguments, *(["--no-index"] if self.no_index else [])]

    def mirrored(self, url: str) -> str:
        """Return `url` on the mirror that the user named for it, or as it is."""
        for original in sorted(self.mirrors, key=len, reverse=True):
            if url == original or url.startswith(f"{original}/"):
                return self.mirrors[original] + url.removeprefix(original)
        return url

    def searched_indexes(self, variables: Mapping[str, str]) -> tuple[str, ...]:
        """Return the indexes in uv's order, the default last. They hold the secrets, and are for requests alone."""
        if self.no_index:
            return ()
        return _uv_indexes({**variables, **self.uv_variables()})


def find_sources(
    given: Sources,
    variables: Mapping[str, str],
    *,
    prefix: Path | None = None,
    uv_project: bool = False,
    from_files: Sequence[Option] = (),
    for_own_packages: bool = False,
) -> Sources:
    """Add pip's settings and the options of requirements files to `given`, and take the secrets out of all of them.

    `prefix` is the environment, which may have a pip.conf of its own. In a uv project, only pip's way to the
    default index counts, since uv would not search pip's other places.
    """
    credentials = given.credentials | Credentials()

    def printable(place: str) -> str:
        if unset := VARIABLE.search(expand(given.credentials.reveal(place), variables)):
            raise InputError(f"a package source needs {unset[0]}, which is not set", hint=f"Set {unset[1]}.")
        return credentials.take(place, variables, is_index=True)

    # uv reads its own settings, but their secrets must be known to be kept out of what it writes.
    uv_indexes = _uv_indexes(variables)
    for url in uv_indexes:
        credentials.take(url, variables, is_index=True)
    configured = pip_options(variables, prefix)
    if uv_project:
        configured = [option for option in configured if option[0] in ("index-url", "trusted-host", *_UV_VARIABLE_FOR)]
    if given.index_url or ("index-url" in dict(configured) and uv_indexes[-1] != _built_in_index(variables)):
        if for_own_packages and not (given.index_url or uv_project or "index-url" in dict(from_files)):
            _refuse_rival_defaults(printable(dict(configured)["index-url"]), printable(uv_indexes[-1]))
        configured = [option for option in configured if option[0] != "index-url"]
    # A folder that pip's settings name on every machine of a site need not exist on each.
    configured = [(name, value) for name, value in configured if name != "find-links" or not _is_missing(value)]
    options = [*configured, *from_files]

    index, extras = given.index_url, list(given.extra_indexes)
    for name, value in options:
        if name == "index-url":
            index, extras = value, []  # As in pip, a file's index replaces all that were named before it.
        elif name == "extra-index-url":
            extras.insert(0, value)
    links = [value for name, value in options if name == "find-links"]
    no_index = given.no_index or ("no-index", "") in options
    strategy = variables.get("UV_INDEX_STRATEGY")
    if (extras or links) and not strategy and not uv_project and len(uv_indexes) == 1:
        strategy = "unsafe-best-match"  # This is pip's rule. Indexes in uv's own settings keep uv's.
    if extras:
        extras = [*variables.get("UV_EXTRA_INDEX_URL", "").split(), *extras]
    if links or given.find_links:
        links += filter(None, variables.get("UV_FIND_LINKS", "").split(","))

    found = replace(
        given,
        index_url=as_url(printable(index)) if index else None,
        find_links=tuple(map(printable, given.find_links)),
        extra_indexes=tuple(dict.fromkeys(as_url(printable(extra)) for extra in extras)),
        other_links=tuple(dict.fromkeys(as_url(printable(link)) for link in (*given.other_links, *links))),
        no_index=no_index,
        strategy=strategy,
        prefers_wheels=("prefer-binary", "") in options,
        mirrors={original: printable(mirror) for original, mirror in _mirrors(variables)},
        arguments=tuple(argument for option in options for argument in _uv_arguments(*option)),
        variables=_uv_variables(options, variables, credentials),
        credentials=credentials,
    )
    _refuse_unusable(found)
    return found


def as_url(place: str) -> str:
    """Return a URL for a URL or a path. A path starts at the working folder, which uv may not share."""
    if "://" in place:
        return place.replace(" ", "%20")
    return Path(os.path.abspath(local_path(place))).as_uri()


def local_path(place: str) -> Path:
    """Return the path that a path or a `file:` URL names."""
    return Path(unquote(urlsplit(place).path) if place.startswith("file:") else os.path.expanduser(place))


def _is_missing(place: str) -> bool:
    return (place.startswith("file:") or "://" not in place) and not os.path.exists(local_path(place))


def _refuse_rival_defaults(pips: str, uvs: str) -> None:
    """Either may be the private index, and the other may hold a stranger's package of the same name."""
    if as_url(pips).rstrip("/") != as_url(uvs).rstrip("/"):
        raise InputError(
            "pip's settings and uv's name different default indexes",
            details=[f"pip: {pips}", f"uv:  {uvs}"],
            hint="Say with --index-url which one has your packages.",
        )


def _refuse_unusable(sources: Sources) -> None:
    """Refuse a place that uv would pass over, since the default index would then serve its packages."""
    indexes = () if sources.no_index else (sources.index_url, *sources.extra_indexes)
    for place in filter(None, (*indexes, *sources.other_links)):
        if _is_missing(place):
            raise InputError(
                f"the package source {local_path(place)} does not exist",
                hint="Correct it, or take it out of the requirements file or pip's settings.",
            )


def _mirrors(variables: Mapping[str, str]) -> list[tuple[str, str]]:
    pairs = [entry.partition("=")[::2] for entry in variables.get(MIRRORS_VARIABLE, "").split()]
    for number, (original, mirror) in enumerate(pairs, 1):
        if "://" not in original or "://" not in mirror:
            raise InputError(
                f"entry {number} of {MIRRORS_VARIABLE} is not a pair of URLs",
                hint="Write each entry as URL=MIRROR_URL, with spaces between the entries.",
            )
    return [(original.rstrip("/"), mirror.rstrip("/")) for original, mirror in pairs]


def _uv_arguments(name: str, value: str) -> list[str]:
    if name in ("no-binary", "only-binary"):
        return [f"--{name}={package}" for package in value.split(",")]
    if name in _PRERELEASES:
        packages = (package for package in value.split(",") if package not in ("", ":all:", ":none:"))
        return [f"--prerelease-package={package}={_PRERELEASES[name]}" for package in packages]
    if name in ("config-settings", "config-settings-package"):
        return [f"--{name}={value}"]
    return []


def _uv_variables(options: Sequence[Option], variables: Mapping[str, str], credentials: Credentials) -> dict[str, str]:
    """Return pip's options as uv's variables. Network settings that uv has of its own stay."""
    settings = dict(options)
    if proxy := settings.get("proxy"):
        settings["proxy"] = credentials.take(proxy if "://" in proxy else f"http://{proxy}", variables)
    if settings.pop("keyring-provider", None) in ("import", "subprocess"):
        settings["keyring-provider"] = "subprocess"
    translated = {
        variable: os.path.expanduser(value)
        for name, value in settings.items()
        for variable in _UV_VARIABLE_FOR.get(name, ())
        if not variables.get(variable) and not variables.get(variable.lower())
    }
    for name, value in options:
        if name in _PRERELEASES and value in ("", ":all:"):
            translated["UV_PRERELEASE"] = _PRERELEASES[name]
    if hosts := [value for name, value in options if name == "trusted-host"]:
        translated["UV_INSECURE_HOST"] = " ".join([*variables.get("UV_INSECURE_HOST", "").split(), *hosts])
    return translated


def _built_in_index(variables: Mapping[str, str]) -> str:
    """Return the index that uv asks when it has no settings."""
    plain = {name: value for name, value in variables.items() if name not in _UV_INDEX_VARIABLES}
    return _uv_indexes({**plain, "UV_NO_CONFIG": "1"})[-1]


def _uv_indexes(variables: Mapping[str, str]) -> tuple[str, ...]:
    command = [uv_program(), "pip", "compile", "-", "--emit-index-url", "--offline", "--no-header", "--color=never"]
    command += ["--python", sys.executable]
    variables = {name: value for name, value in variables.items() if name != "UV_FIND_LINKS"}
    # The cache saves uv from starting the interpreter. Looking creates none, and leaves another user's alone.
    cache, outcome = usual_uv_cache(), None
    if os.access(cache / "CACHEDIR.TAG", os.W_OK) and cache.stat().st_uid == os.getuid():
        outcome = run([*command, f"--cache-dir={cache}"], timeout=2, variables=variables, stdin=b"\n")
    if not (outcome and outcome.ok):  # A cache may be full, or locked while it is cleaned.
        outcome = run([*command, "--no-cache"], timeout=60, variables=variables, stdin=b"\n")
    lines = [line.partition(" ") for line in outcome.stdout.splitlines()]
    default = [url for option, _, url in lines if option == "--index-url"]
    if not default:
        raise InputError(
            "uv cannot tell which package index is the default",
            details=outcome.last_lines(5),
            hint="Correct uv's settings, or pass --index-url.",
        )
    return (*(url for option, _, url in lines if option == "--extra-index-url"), default[0])
