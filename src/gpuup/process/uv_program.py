"""Finds uv and its cache."""

import os
import shutil
from pathlib import Path

from gpuup.support.errors import GpuupError


def uv_program() -> str:
    """Return the uv that came with gpuup, or else, as distributions package it, the one on PATH."""
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        if found := shutil.which("uv"):
            return found
    raise GpuupError("uv is missing", hint="Reinstall gpuup, which depends on it.")


def usual_uv_cache() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.environ.get("UV_CACHE_DIR") or home / "uv")
