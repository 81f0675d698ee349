"""An engine of one layer that TensorRT builds, against NumPy."""

from ctypes import c_size_t, c_void_p

import numpy
import tensorrt

from ..backend import Backend
from .common import CPU, AddOnBackend, Margin, compare, version_of
from .driver import Driver

VERSION = version_of(tensorrt)
_EXPLICIT_BATCH = 1  # Releases before 10 need this flag.


def engine(driver: Driver) -> Margin:
    logger = tensorrt.Logger()
    builder, runtime = tensorrt.Builder(logger), tensorrt.Runtime(logger)
    network = builder.create_network(_EXPLICIT_BATCH if int(tensorrt.__version__.partition(".")[0]) < 10 else 0)
    layer = network.add_activation(network.add_input("x", tensorrt.float32, (1, 256)), tensorrt.ActivationType.TANH)
    network.mark_output(layer.get_output(0))
    built = runtime.deserialize_cuda_engine(builder.build_serialized_network(network, builder.create_builder_config()))
    x = numpy.random.default_rng(20).standard_normal(256, dtype="float32")
    got, source, target = numpy.zeros_like(x), driver.allocate(x.nbytes), driver.allocate(x.nbytes)
    driver.call("MemcpyHtoD_v2", source, c_void_p(x.ctypes.data), c_size_t(x.nbytes))
    built.create_execution_context().execute_v2([source.value, target.value])
    driver.call("MemcpyDtoH_v2", c_void_p(got.ctypes.data), target, c_size_t(x.nbytes))
    return compare(got, numpy.tanh(x), 1e-3)


def open_backend(wanted: str) -> Backend:
    if wanted == "cpu":
        return AddOnBackend(CPU, None, ())
    driver = Driver()
    return AddOnBackend(driver.device, driver, (engine,))
