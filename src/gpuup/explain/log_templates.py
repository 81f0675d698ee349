"""Message templates, in which the catalog spells what programs print.

Text matches itself, whatever its case, spacing and kind of quotes. `{name}` takes one word as a value, `{name:REGEX}`
takes what the expression matches, `{:REGEX}` matches without keeping it, and `{*}` skips up to 300 characters.
`{:^}` and `{:$}` are the ends of a line. In an expression, `@version` and the other names in `_KINDS` stand for
common kinds of value.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cache

from gpuup.catalog.packages import packages
from gpuup.explain.log_lines import squeeze
from gpuup.support.errors import InputError

_FIELD = re.compile(r"\{(\*|\w*(?::(?:[^{}]|\{[\d,]+\})+)?)\}")
_SPACE_OR_FIXED_PART = re.compile(r"\\.|\[(?:\\.|[^\]])+\]|\(\?<[!=][^)]*\)| ")
_QUOTES = "'\"`\u2018\u2019\u201c\u201d"
_IN_WORD = f"[^\\s,;()\\[\\]{_QUOTES}]"
_SONAME_END = r"\w*\.so(?:\.\d+)*"
_KINDS = {
    "@version": r"\d+(?:\.\d+)*",
    "@release": r"\d+(?:\.\d+)*(?:\.?(?:post|dev|rc|a)\d+)?(?:\+[a-z]+[\d.]*)?",
    "@gfx": r"gfx\d{1,2}[0-9][0-9a-f](?![0-9])|gfx\d+(?:-\d)?-generic",
    "@cudalib": r"lib(?:cudart|cublas|cufft|curand|cusolver|cusparse|cupti|cufile|cutensor|nccl(?!-)"
    r"|nvrtc(?:-builtins)?|nvjitlink|nvtoolsext|nvshmem|nvjpeg|npp|cudnn)" + _SONAME_END,
    "@cudadll": r"(?:cudart|cublas|cublasLt|cufft|curand|cusolver|cusparse|cupti|nvrtc)64_[\d_]+\.dll",
    "@rocmlib": r"lib(?:amdhip|amdocl|hip|roc(?!ks)|miopen|rccl(?!-)|hsa|amd_comgr|amd_smi|migraphx|mcwamp|hc_am"
    r"|aotriton)[\w-]*\.so(?:\.\d+)*",
    "@stack": r"(?:torch(?:vision|audio)?|jaxlib|(?:pytorch-)?triton(?:-rocm)?|xformers"
    r"|tensorflow(?:[-_](?:gpu|cpu|rocm|text|addons|io[a-z_-]*))?"
    r"|(?:jax|onnxruntime|nvidia|rocm|cupy|tensorrt)(?:[-_][a-z\d_-]+)?|tf[-_]nightly(?:[-_][a-z]+)?)(?![\w-])",
    "@library": r"(?<![\w.+-])lib[\w+.-]{1,60}?\.so(?:\.\d+)*",
    "@oneapilib": r"lib(?:sycl|mkl_sycl|ur_|pi_|umf|pti_|svml|imf|intlc|irng|ccl|OpenCL|intel-ext-pt)[\w-]*\.so[.\d]*",
    # Many programs print only the number of CUDA's error: `{:@cuda_call}{:@returned}803`.
    "@cuda_call": "cuInit|cudaGetDeviceCount|driver library init|CUDA initialization|CUDA error|CUDA failure"
    "|CUDA runtime error|cudart init|CUDA driver error|CUDA API error|cudaSetDevice|cudaGetDeviceProperties",
    "@returned": r"(?:.{0,40}?\b(?:error|code|err|failed|failure|returned|CUresult))?\W{1,4}(?!\d+%)",
    # How programs that load a library themselves say so, in front of its name.
    "@not_loaded": "Failed to dlopen|Unable to dlopen|Failure finding|Error loading shared library",
    # The loader's "cannot open shared object file", as glibc translates it.
    "@importer": "ImportError|OSError|dlerror|shared libraries|with error",
    "@unopened": r"[^\x00-\x7f]|Kann die|Ne peut ouvrir|no se puede abrir|n.o . poss|impossibile aprire",
}
_SHORTEST, _LONGEST_LANDMARK = 3, 32
_MOST_SPELLINGS = 24
_NO_WORDS = re.compile(r"^(?:\\b|\.\?)$")  # a word's edge, or a quote of any kind
_LIBRARY = re.compile(r"library:(?:lib|@\w*lib)")
_OPTIONAL = re.compile(r"\(\?:([\w -]+)\)\?")
_PLAIN_CHOICES = re.compile(r"(?:[\w /:|-]|\\[.+()])*")


@cache
def landmarks(template: str) -> tuple[tuple[bytes, ...], ...]:
    """Groups of squeezed texts: every match holds one text of each. The longest, and so rarest, comes first."""
    runs = [[b""]]
    for position, part in enumerate(_FIELD.split(template)):
        texts = _choices(part) if position % 2 else [part]
        spellings = [squeeze(text.encode()) for text in texts]
        if spellings and len(runs[-1]) * len(spellings) <= _MOST_SPELLINGS:
            runs[-1] = [start + end for start in runs[-1] for end in spellings]
        else:
            if _LIBRARY.match(part):
                runs[-1] = [start + b"lib" for start in runs[-1]]
            runs.append(spellings or [b""])
    groups = [tuple(sorted({text[:_LONGEST_LANDMARK] for text in run})) for run in runs if _shortest(run) > 1]
    if all(_shortest(group) < _SHORTEST for group in groups):
        raise _bad_template(template, f"it needs {_SHORTEST} letters or digits in a row outside braces")
    return tuple(sorted(groups, key=_shortest, reverse=True))


@cache
def expression(template: str) -> re.Pattern[str]:
    parts = _FIELD.split(template)
    source = "".join(_field(part) if position % 2 else _literal(part) for position, part in enumerate(parts))
    if not parts[0] and parts[1].isidentifier():  # trying every start within a long word would take quadratic time
        source = f"(?<!{_IN_WORD}){source}"
    elif not parts[0] and (words := _choices(parts[1])) and all(word[:1].isalnum() for word in words):
        initials = "".join(sorted({word[0] for word in words}))
        source = f"(?=[{initials}]){source}"  # Trying every word at every place takes several times as long.
    try:
        return re.compile(source, re.IGNORECASE)
    except re.error as error:
        raise _bad_template(template, error.msg) from error


@cache
def name_pattern(source: str) -> re.Pattern[str]:
    """Return the expression that picks names of a kind. In it, `@package` stands for the catalog's GPU packages."""
    modules = "|".join(re.escape(name.replace("-", "_")) for name in packages())
    return expression(f"{{:{source.replace('@package', f'(?:{modules})')}}}")


def value_names(template: str) -> set[str]:
    return {field.partition(":")[0] for field in _FIELD.findall(template)} - {"", "*"}


def fill(sentence: str, values: Mapping[str, str]) -> str:
    """The sentence with its values, or nothing if one is unknown."""
    return _FIELD.sub(lambda found: values[found[1]], sentence) if value_names(sentence) <= values.keys() else ""


def _shortest(texts: Iterable[bytes]) -> int:
    return min(map(len, texts))


def _choices(field: str) -> list[str]:
    """The words of a field such as `{:(?:command )?not found|No such file}`; none for a field that is not so plain."""
    source = field.partition(":")[2] or "."
    source = _NO_WORDS.sub("", _KINDS.get(source, source))
    choices = {_OPTIONAL.sub(kept, source) for kept in (r"\1", "")}
    is_plain = len(_OPTIONAL.findall(source)) < 2 and all(map(_PLAIN_CHOICES.fullmatch, choices))
    return [choice for text in sorted(choices) for choice in text.split("|")] if is_plain else []


def _literal(text: str) -> str:
    spelled = {" ": " ?", ":": " ?: ?", ",": " ?,? ?"} | dict.fromkeys(_QUOTES, f"[{_QUOTES}]?")
    return "".join(spelled.get(character) or re.escape(character) for character in re.sub(r"\s+", " ", text))


def _field(field: str) -> str:
    if field == "*":
        return ".{0,300}?"
    name, _, source = field.partition(":")
    source = _with_optional_spaces(re.sub(r"@\w+", lambda kind: f"(?:{_KINDS.get(kind[0], kind[0])})", source))
    return f"({f'?P<{name}>' if name else '?:'}{source or _IN_WORD + '{1,300}'})"


def _with_optional_spaces(source: str) -> str:
    """A line may have been wrapped at any space, and joined again without it."""
    return _SPACE_OR_FIXED_PART.sub(lambda found: "(?: ?)" if found[0] == " " else found[0], source)


def _bad_template(template: str, reason: str) -> InputError:
    return InputError(
        f"the catalog has a bad signature, {template!r}: {reason}", hint="Correct it in your catalog file."
    )
