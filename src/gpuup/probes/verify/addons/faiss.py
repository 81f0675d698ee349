"""Faiss's exact search, against NumPy."""

import faiss
import numpy

from ..backend import CPU_BUILD, Backend
from .common import CPU, AddOnBackend, Margin, compare, first_gpu, no_gpu, version_of

VERSION = version_of(faiss)


def search(on_gpu: bool) -> Margin:
    points, queries = numpy.random.default_rng(20).standard_normal((2, 64, 16), dtype="float32")
    resources = faiss.StandardGpuResources() if on_gpu else None
    if resources:
        resources.noTempMemory()
    index = faiss.GpuIndexFlatL2(resources, 16) if on_gpu else faiss.IndexFlatL2(16)
    index.add(points)
    distances = numpy.square(queries[:, None] - points).sum(-1)
    return compare(index.search(queries, 3)[0], numpy.sort(distances)[:, :3], 5e-3)


def open_backend(wanted: str) -> Backend:
    if wanted == "cpu":
        device = CPU
    elif not hasattr(faiss, "GpuIndexFlatL2"):
        device = CPU_BUILD
    else:
        device = first_gpu() if faiss.get_num_gpus() else no_gpu("it finds no GPU")
    return AddOnBackend(device, device.vendor is not None, (search,))
