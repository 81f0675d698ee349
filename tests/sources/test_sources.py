"""How uv's settings, pip's settings and gpuup's options combine."""

import fcntl
import os

import pytest

from gpuup.survey.indexes.sources import Sources, find_sources

PIP, UV, GIVEN, EXTRA = (f"http://127.0.0.1:9/{name}" for name in ("pip", "uv", "given", "extra"))


def found(given=None, *, uv_project=False, from_files=(), **variables):
    variables = {"PIP_CONFIG_FILE": os.devnull, "UV_NO_CONFIG": "1", **variables}
    sources = find_sources(Sources(index_url=given), variables, uv_project=uv_project, from_files=from_files)
    return sources, sources.searched_indexes(variables)


@pytest.mark.parametrize(
    ("given", "variables", "expected"),
    [
        (None, {}, (PIP,)),
        (None, {"UV_DEFAULT_INDEX": UV}, (UV,)),
        (None, {"UV_INDEX_URL": UV}, (UV,)),
        (None, {"UV_INDEX": UV, "PIP_EXTRA_INDEX_URL": EXTRA}, (UV, EXTRA, PIP)),
        (GIVEN, {"UV_DEFAULT_INDEX": UV, "PIP_EXTRA_INDEX_URL": EXTRA}, (EXTRA, GIVEN)),
    ],
)
def test_the_order_of_indexes(given, variables, expected):
    assert found(given, PIP_INDEX_URL=PIP, **variables)[1] == expected


def test_an_extra_index_of_uvs_own_keeps_uvs_protection():
    assert found(PIP_EXTRA_INDEX_URL=EXTRA)[0].strategy == "unsafe-best-match"
    assert found(PIP_EXTRA_INDEX_URL=EXTRA, UV_INDEX=UV)[0].strategy is None


def test_a_uv_project_takes_only_pips_default():
    assert found(uv_project=True, PIP_INDEX_URL=PIP, PIP_EXTRA_INDEX_URL=EXTRA)[1] == (PIP,)


def test_a_token_in_uvs_own_settings_is_kept_out_of_what_uv_writes():
    sources, _ = found(UV_DEFAULT_INDEX=f"{UV}/t/madeUpToken/simple")
    written = f'url = "{UV}/t/madeUpToken/files/demo.whl"'
    assert "madeUpToken" not in sources.credentials.conceal(written)
    assert sources.credentials.reveal(sources.credentials.conceal(written)) == written


def test_an_option_that_is_given_twice_is_one_that_uv_takes():
    options = [("pre", ""), ("all-releases", ":all:"), ("trusted-host", "example.org")]
    sources, _ = found(GIVEN, from_files=options, PIP_PRE="1", PIP_PROXY="me:hidden@127.0.0.1:9")
    assert (sources.uv_arguments(), sources.uv_variables()["UV_PRERELEASE"]) == ([], "allow")
    assert sources.uv_variables()["HTTPS_PROXY"] == "http://me:hidden@127.0.0.1:9"
    assert "hidden" not in repr(sources)


def test_a_locked_cache_does_not_hide_the_indexes(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path))
    (tmp_path / "CACHEDIR.TAG").touch()
    with open(tmp_path / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert found(UV_DEFAULT_INDEX=UV)[1] == (UV,)
