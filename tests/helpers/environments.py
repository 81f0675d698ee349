"""Small real environments, and what a plain `python` sees in them."""

import os
import subprocess
import sys

from gpuup.support.text import normalise_name
from tests.helpers.real_parts import uv


def versions(prefix):
    """Returns the Python packages' versions from folder names alone, which works while they are half changed."""
    stems = (path.stem.partition("-") for path in prefix.glob("lib/python*/site-packages/*.dist-info"))
    return {normalise_name(name): version for name, _, version in stems}


def make_environment(prefix, *requirements):
    uv("venv", "--quiet", "--no-project", "--python", sys.executable, prefix)
    if requirements:
        uv("pip", "install", "--quiet", "--python", prefix, *requirements)
    return prefix


def python_says(prefix, code, **variables):
    command = [prefix / "bin" / "python", "-c", code]
    return subprocess.run(
        command, env={**os.environ, **variables}, check=True, stdout=subprocess.PIPE, text=True
    ).stdout.strip()


def with_mismatched_jaxlib(vendors, prefix, *, prelude=""):
    """A stand-in for JAX that, like the real one, refuses a jaxlib newer than itself."""
    check = "import jaxlib\nif jaxlib.__version__ > {!r}: BEHAVIOUR.add('import-error')\n"
    for version in ("0.6.1", "0.6.2"):
        vendors.jax(version, prelude=check.format(version) + prelude)
    make_environment(prefix, "jax==0.6.1")
    uv("pip", "install", "--quiet", "--python", prefix, "jaxlib==0.6.2")
    return prefix
