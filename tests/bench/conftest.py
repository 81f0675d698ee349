import pytest

from gpuup.cli.main import execute
from tests.helpers.command import Ran


@pytest.fixture
def bench(capsys, tmp_path, monkeypatch):
    """Runs `gpuup bench` in this process, in an empty working folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = execute(["bench", *map(str, arguments)])
        ran = Ran(status, *capsys.readouterr(), ("bench", *arguments))
        assert "internal error" not in ran.stderr, ran.stderr
        return ran

    return run
