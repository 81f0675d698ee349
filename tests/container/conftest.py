import pytest

from gpuup.cli.main import execute
from tests.helpers.command import Ran


@pytest.fixture
def image(engine, tmp_path, monkeypatch, capsys):
    """`gpuup image ...` in this process, with the fake engine."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = execute(["image", *map(str, arguments)])
        printed = capsys.readouterr()
        assert "internal error" not in printed.err, printed.err
        return Ran(status, printed.out, printed.err, ("image", *arguments))

    return run
