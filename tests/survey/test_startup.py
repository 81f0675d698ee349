import pytest

from gpuup.binaries.loader import Process
from gpuup.binaries.loader_search import SystemLibraries
from gpuup.catalog.startups import Load, Startup
from gpuup.survey.environment.facts import Environment
from gpuup.survey.environment.settings import Settings
from gpuup.survey.environment.startup import Start
from tests.doctor.elf_files import library


@pytest.mark.heavy
def test_a_stored_preload_may_need_a_later_one(tmp_path):
    needed = library(tmp_path / "z/libneeded.so")
    preloaded = library(tmp_path / "a/libpreloaded.so", needs=[needed])
    library(tmp_path / "jaxlib/module.so", needs=[preloaded])
    (tmp_path / "a/libdamaged.so").write_text("never loads")
    environment = Environment(
        prefix=str(tmp_path),
        python="python",
        python_version="3.12.0",
        kind="venv",
        site_packages=(str(tmp_path),),
        settings=Settings(preload={"jax": ("?/lib*.so",)}),
    )
    loads = (Load(stake="import", files=("jaxlib/module.so",)),)
    startup = Startup(id="jax", framework="jax", marker="", loads=loads, source="synthetic")
    with SystemLibraries() as system:
        assert list(Start(Process(system, None, {}), environment, "", ()).simulate(startup)) == []
