"""A model that XGBoost trains, against the step that it was shown. With no usable GPU it warns, and takes the CPU."""

import json

import numpy
import xgboost

from ..backend import CPU_BUILD, Backend
from .common import CPU, AddOnBackend, Margin, compare, first_gpu, require, version_of

VERSION = version_of(xgboost)


def training(place: str) -> Margin:
    features = numpy.random.default_rng(20).integers(8, size=(512, 4)).astype("float32")
    labels = numpy.where(features[:, 0] > 3, 5.0, -2.0)
    rows = xgboost.DMatrix(features, labels)
    on_gpu = {"device": place} if int(xgboost.__version__.partition(".")[0]) >= 2 else {"tree_method": "gpu_hist"}
    model = xgboost.train({"eta": 1, "lambda": 0, **({} if place == "cpu" else on_gpu)}, rows, 2)
    taken = json.loads(model.save_config())["learner"]["generic_param"].get("device", place)
    require(taken.startswith(place), f"it runs on the {taken.upper()}, though it was asked for the GPU")
    return compare(model.predict(rows), labels, 1e-3)


def open_backend(wanted: str) -> Backend:
    features = xgboost.build_info()
    if wanted != "gpu":
        return AddOnBackend(CPU, "cpu", (training,))
    return AddOnBackend(
        first_gpu() if features.get("USE_CUDA") or features.get("USE_HIP") else CPU_BUILD, "cuda", (training,)
    )
