"""The scores of a small random model in CTranslate2, against its own on the CPU. It opens cuBLAS only now."""

import re
import tempfile

import ctranslate2
import numpy

from ..backend import Backend
from .common import CPU, AddOnBackend, Margin, compare, first_gpu, no_gpu, version_of

VERSION = version_of(ctranslate2)
_WIDTH = 32
_TOKENS = ["<unk>", "<s>", "</s>", *(f"word{number}" for number in range(_WIDTH - 3))]


def scores(place: str) -> Margin:
    with tempfile.TemporaryDirectory() as folder:
        _save_model(folder)
        got, want = (ctranslate2.Generator(folder, device).score_batch([_TOKENS[1:12]]) for device in (place, "cpu"))
    return compare(got[0].log_probs, want[0].log_probs, 5e-3)


def _save_model(folder: str) -> None:
    random = numpy.random.default_rng(20)

    def fill(layer: object, path: str, value: object) -> None:
        name = path.rpartition("/")[2]
        if value is None:
            # One matrix makes the queries, the keys and the values.
            rows = 3 * _WIDTH if re.search(r"self_attention/linear_0/", path) else _WIDTH
            shape = (rows, _WIDTH) if name == "weight" else (_WIDTH,)
            setattr(layer, name, random.standard_normal(shape, dtype="float32") / 3)

    model = ctranslate2.specs.TransformerDecoderModelSpec.from_config(1, 2)
    ctranslate2.specs.model_spec.visit_spec(model, fill)
    model.register_vocabulary(_TOKENS)
    model.validate()
    model.save(folder)


def open_backend(wanted: str) -> Backend:
    if wanted != "cpu" and ctranslate2.get_cuda_device_count():
        return AddOnBackend(first_gpu(), "cuda", (scores,))
    return AddOnBackend(CPU if wanted == "cpu" else no_gpu("it finds no GPU, or is a CPU-only build"), "cpu", (scores,))
