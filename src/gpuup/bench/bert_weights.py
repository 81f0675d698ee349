"""Finds a BERT's weights: on the Hugging Face hub, in a folder, or in an ONNX file."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from gpuup.bench.result import Input
from gpuup.support.dialog import Dialog
from gpuup.support.digests import file_digest
from gpuup.support.errors import GpuupError, InputError, NetworkError
from gpuup.support.files import read_text

DEFAULT_MODEL = "google-bert/bert-base-uncased"
_CONFIG, _WEIGHTS, _VOCABULARY = "config.json", "model.safetensors", "vocab.txt"
_ONNX_PLACES = ("model.onnx", "onnx/model.onnx")
_TAKES = f"--model takes a name on the hub, a folder with {_CONFIG} and {_WEIGHTS}, or an ONNX file."
_IDS_OF_ANY_VOCABULARY = 1000

Size = Annotated[int, Meta(ge=1, le=1 << 24)]


class StatedShape(Struct, frozen=True, kw_only=True):
    """The defaults are BERT-base's, as they are in config.json."""

    vocab_size: Size = 30522
    hidden_size: Size = 768
    num_hidden_layers: Annotated[int, Meta(ge=1, le=256)] = 12
    num_attention_heads: Size = 12
    intermediate_size: Size = 3072
    max_position_embeddings: Size = 512
    type_vocab_size: Size = 2
    layer_norm_eps: float = 1e-12


class _Variant(Struct, frozen=True):
    model_type: str = "bert"
    hidden_act: str = "gelu"
    position_embedding_type: str = "absolute"


class Weights(Struct, frozen=True, kw_only=True):
    input: Input
    shape: StatedShape = StatedShape()
    weights: str | None = None
    onnx: str | None = None
    vocabulary: str | None = None

    @property
    def configuration(self) -> str:
        """Return words that tell apart two uses of the same weights."""
        text, shape = "English text" if self.vocabulary else "random tokens", self.shape
        return text if self.onnx else f"{shape.num_hidden_layers} layers, {shape.num_attention_heads} heads, {text}"


RANDOM = Weights(input=Input(kind="random", description="BERT-base with random weights and tokens"))


def find_weights(model: str, dialog: Dialog, *, offline: bool) -> Weights:
    """Raises NetworkError if they are on the hub and out of reach."""
    path = Path(model).expanduser()
    if path.is_file() and path.name not in (_CONFIG, _WEIGHTS):
        return _from_onnx(path, path.name) if path.suffix != ".safetensors" else _from_files(path, path.name)
    if path.exists():
        folder = path if path.is_dir() else path.parent
        return _from_folder(folder, folder.resolve().name)
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model, re.ASCII) or path.suffix in (".onnx", ".safetensors"):
        raise InputError(f"there is no model at {model}", hint=_TAKES)
    return _from_folder(_from_hub(model, dialog, offline=offline), model)


def _from_folder(folder: Path, name: str) -> Weights:
    if (folder / _WEIGHTS).is_file():
        return _from_files(folder / _WEIGHTS, name)
    if onnx := next((folder / place for place in _ONNX_PLACES if (folder / place).is_file()), None):
        return _from_onnx(onnx, name)
    raise InputError(f"{name} has neither {_WEIGHTS} nor model.onnx", hint=_TAKES)


def _from_files(weights: Path, name: str) -> Weights:
    shape = _read_config(weights.with_name(_CONFIG), name)
    vocabulary = _vocabulary_in(weights.parent)
    return Weights(
        input=_described(weights, name, vocabulary), shape=shape, weights=str(weights.absolute()), vocabulary=vocabulary
    )


def _from_onnx(path: Path, name: str) -> Weights:
    with path.open("rb") as file:
        if file.read(1) != b"\x08":  # a model starts with its IR version
            raise InputError(f"{path} is not an ONNX model", hint=_TAKES)
    vocabulary = _vocabulary_in(path.absolute().parent) or _vocabulary_in(path.absolute().parent.parent)
    shape = StatedShape(vocab_size=1 << 24 if vocabulary else _IDS_OF_ANY_VOCABULARY, max_position_embeddings=1 << 24)
    return Weights(
        input=_described(path, name, vocabulary), shape=shape, onnx=str(path.absolute()), vocabulary=vocabulary
    )


def _described(path: Path, name: str, vocabulary: str | None) -> Input:
    reads = "on English text" if vocabulary else f"on random tokens (it has no {_VOCABULARY})"
    return Input(kind="pretrained", description=f"{name} {reads}", sha256=file_digest(path))


def _vocabulary_in(folder: Path) -> str | None:
    return str((folder / _VOCABULARY).absolute()) if (folder / _VOCABULARY).is_file() else None


def _read_config(path: Path, name: str) -> StatedShape:
    text = read_text(path, "the model's configuration")
    try:
        variant = msgspec.json.decode(text, type=_Variant)
        if variant != _Variant():
            odd = [
                f"{key} {value!r}"
                for key, value in msgspec.structs.asdict(variant).items()
                if value != getattr(_Variant(), key)
            ]
            raise InputError(
                f"{name} is not a standard BERT: it has {', '.join(odd)}", hint="Pass its ONNX export instead."
            )
        shape = msgspec.json.decode(text, type=StatedShape)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}", hint="Correct it, or fetch the model again.") from error
    if shape.hidden_size % shape.num_attention_heads:
        raise InputError(f"{path} is damaged: hidden_size is no multiple of num_attention_heads", hint="Correct it.")
    return shape


def _from_hub(model: str, dialog: Dialog, *, offline: bool) -> Path:
    """The folder in the hub's own cache, which other programs share."""
    import huggingface_hub
    from huggingface_hub import errors

    def fetch(name: str) -> Path | None:
        with suppress(errors.EntryNotFoundError):  # a cached file needs no network
            return Path(huggingface_hub.hf_hub_download(model, name, local_files_only=True))
        if offline:
            return None
        if name == _CONFIG:
            dialog.note(f"Fetching {model} ...")  # the client draws its own progress bars
        try:
            return Path(huggingface_hub.hf_hub_download(model, name))
        except (errors.EntryNotFoundError, errors.HfHubHTTPError) as error:
            # The client reports a mirror's 404 as a failure of the network, with the answer as its cause.
            answers = [getattr(each, "response", None) for each in (error, error.__cause__)]
            if name != _CONFIG and any(getattr(answer, "status_code", None) == 404 for answer in answers):
                return None
            raise

    try:
        if (config := fetch(_CONFIG)) and _fetch_weights(config, model, fetch):
            fetch(_VOCABULARY)
            return config.parent
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(f"{model} is neither a path nor a model that the hub lets you read", hint=_TAKES) from None
    except GpuupError:
        raise
    except Exception as error:  # the client's errors differ with its HTTP library
        if isinstance(error, OSError) and error.errno:
            raise
        raise NetworkError(f"the Hugging Face hub did not serve {model}: {_cause(error)}", hint=_TAKES) from None
    if offline:
        raise NetworkError(f"{model} is not in the cache, and --offline forbids downloading it", hint=_TAKES)
    raise InputError(f"{model} has no {_CONFIG} with {_WEIGHTS} or model.onnx", hint=_TAKES)


def _fetch_weights(config: Path, model: str, fetch: Callable[[str], Path | None]) -> bool:
    """A checkpoint that is no BERT is refused before its weights are downloaded, unless it has an ONNX export."""
    try:
        _read_config(config, model)
    except InputError:
        if not any(map(fetch, _ONNX_PLACES)):
            raise
        return True
    return any(map(fetch, (_WEIGHTS, *_ONNX_PLACES)))


def _cause(error: BaseException) -> str:
    return str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
