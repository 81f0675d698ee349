"""Opens ONNX Runtime sessions that run on the GPU or fail, rather than fall back to the CPU."""

from __future__ import annotations

import functools
import importlib.util
from typing import Any

import onnxruntime

CPU_PROVIDER = "CPUExecutionProvider"
_OPENVINO = "OpenVINOExecutionProvider"
# TensorRT's provider is listed by every CUDA build, but needs libraries that no wheel brings.
GPU_PROVIDERS = {
    "CUDAExecutionProvider": "nvidia",
    "MIGraphXExecutionProvider": "amd",
    "ROCMExecutionProvider": "amd",
    _OPENVINO: "intel",
}
# On a GPU, OpenVINO would otherwise compute a float32 model in float16.
_PLUGIN_OPTIONS = {_OPENVINO: {"load_config": '{"GPU": {"EXECUTION_MODE_HINT": "ACCURACY"}}'}}


class CpuFallbackError(RuntimeError):
    """The session would run on the CPU."""


def gpu_provider() -> str:
    """Return the GPU provider that this build offers, which may yet fail to load."""
    built_in = [name for name in onnxruntime.get_available_providers() if name != _OPENVINO or _built_in_openvino_gpu()]
    offered = {*built_in, *(device.ep_name for device in _plugin_devices())}
    for provider in GPU_PROVIDERS:
        if provider in offered:
            return provider
    raise CpuFallbackError(f"it has no GPU provider, only {', '.join(sorted(offered))}")


def open_session(model: bytes | str, provider: str, *, strict: bool = False, options: Any = None) -> Any:
    """Return a session on the provider. `strict` also refuses a model in which any single node would run on the CPU."""
    options = options or onnxruntime.SessionOptions()
    if strict and provider != CPU_PROVIDER:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    plugin_devices = [device for device in _plugin_devices() if device.ep_name == provider]
    if plugin_devices:
        options.add_provider_for_devices(plugin_devices[:1], _PLUGIN_OPTIONS.get(provider, {}))
        session = onnxruntime.InferenceSession(model, options)
    elif provider == _OPENVINO:
        settings = {"device_type": _built_in_openvino_gpu() or "GPU", "precision": "FP32"}  # Its default is the CPU.
        session = onnxruntime.InferenceSession(model, options, providers=[(provider, settings)])
    else:
        session = onnxruntime.InferenceSession(model, options, providers=[provider])
    if provider not in session.get_providers():
        raise CpuFallbackError(f"{provider} is listed as available, but did not load")
    session.disable_fallback()  # else an error while running moves the session to the CPU
    return session


@functools.lru_cache(maxsize=None)
def _plugin_devices() -> tuple[Any, ...]:
    """Return the GPUs of the providers that are plugins, which each program has to register."""
    return (*_migraphx_devices(), *_openvino_devices()) if hasattr(onnxruntime, "get_ep_devices") else ()


def _openvino_devices() -> list[Any]:
    """Return OpenVINO's GPUs without its CPU and NPU. It numbers an integrated GPU first, so the last comes first."""
    if not importlib.util.find_spec("onnxruntime_ep_openvino"):
        return []
    plugin = importlib.import_module("onnxruntime_ep_openvino")
    devices = _registered({plugin.get_ep_name(): plugin.get_library_path()})
    gpus = [device for device in devices if device.ep_metadata.get("ov_device", "").startswith("GPU")]
    return sorted(gpus, key=lambda device: device.ep_metadata["ov_device"], reverse=True)


@functools.lru_cache(maxsize=None)
def _built_in_openvino_gpu() -> str | None:
    """Return the last GPU that the onnxruntime-openvino package sees. It offers its provider even without one."""
    list_devices = getattr(onnxruntime.capi._pybind_state, "get_available_openvino_device_ids", list)
    return max((name for name in list_devices() if name.startswith("GPU")), default=None)


def _migraphx_devices() -> list[Any]:
    if not importlib.util.find_spec("onnxruntime_ep_migraphx"):
        return []
    # The plugin of ROCm 10.0 loads only after MIGraphX has brought in its libraries.
    if importlib.util.find_spec("migraphx"):
        importlib.import_module("migraphx")
    import onnxruntime_ep_migraphx as plugin

    if hasattr(plugin, "get_library_paths"):
        libraries = dict(zip(plugin.get_ep_names(), plugin.get_library_paths()))
    else:
        libraries = {"MIGraphXExecutionProvider": plugin.get_library_path()}
    return _registered(libraries)


def _registered(libraries: dict[str, Any]) -> list[Any]:
    """Register each provider's library, and return their devices."""
    for name, path in libraries.items():
        try:
            onnxruntime.register_execution_provider_library(name, str(path))
        except Exception as error:
            if "already registered" not in str(error):
                raise
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name in libraries]
