import bz2
import gzip
import io
import json
import lzma
import textwrap
import tracemalloc

import pytest
import zstandard

from gpuup.explain.log_input import PIECE_BYTES
from gpuup.explain.reading import explain_text, read_log
from gpuup.support.errors import InputError
from tests.helpers.logs import SAMPLES, named

MESSAGE = (
    "rocBLAS error: Cannot read /opt/rocm/lib/rocblas/library/TensileLibrary.dat: No such file or directory "
    "for GPU arch : gfx1031"
)
LOG = f"loading\nstep 1\n{MESSAGE}\nAborted\n"
PREFIXES = [
    "> > ",
    "[rank3]: ",
    "[1,0]<stderr>:",
    "2026-03-01T10:00:00.1234567Z ",
    "Mar  1 10:00:00 node python[41]: ",
    "#12 3.456 ",
    "build (3.12)\tRun tests\t2026-03-01T10:00:00.1234567Z ",
    "2026-03-01 10:00:00,123 - trainer - INFO - ",
    "(EngineCore_0 pid=77) ERROR 03-01 10:00:00 [core.py:700] ",
    "trainer-1  | ",
    "3: ",
    "E   ",
    "\u2502 ",
]


def cut(text, width):
    return "\n".join(line[at : at + width] for line in text.split("\n") for at in range(0, len(line), width))


def wrapped(text, width):
    return "\n".join(textwrap.fill(line, width, break_long_words=False) for line in text.split("\n"))


def prefixed(text, prefix):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def found_in(data):
    (finding,) = read_log(io.BytesIO(data)).explain().findings
    return finding.id, finding.values["target"], finding.lines


FORMS = {
    "crlf": LOG.replace("\n", "\r\n").encode(),
    "cr": LOG.replace("\n", "\r").encode(),
    "bom": LOG.encode("utf-8-sig"),
    "utf-16": LOG.encode("utf-16"),
    "utf-16 without a mark": LOG.encode("utf-16-be"),
    "broken bytes": b"\xff\xc3\x00\x80" + LOG.encode().replace(b"step", b"\xe2\x28"),
    "colour": LOG.replace("GPU", "\x1b[1;31mGPU\x1b[0m\x1b[K").encode(),
    "spelled colour": LOG.replace("GPU", "^[[1;31mGPU^[[0m").encode(),
    "progress redraws": LOG.replace("rocBLAS", "10%|#   |\r55%|## |\rrocBLAS").encode(),
    "no-break spaces": LOG.replace(" ", "\u00a0").encode(),
    "gzip": gzip.compress(LOG.encode()),
    "gzip of utf-16": gzip.compress(LOG.encode("utf-16")),
    "bzip2": bz2.compress(LOG.encode()),
    "xz": lzma.compress(LOG.encode()),
    "zstd": zstandard.compress(LOG.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_form_reads_like_the_clean_log(form):
    assert found_in(FORMS[form]) == ("no-kernels-for-arch", "gfx1031", (3,))


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("fold", [cut, wrapped])
def test_folded_lines_with_prefixes(prefix, fold):
    for width in (40, 57, 80):
        assert found_in(prefixed(fold(LOG, width), prefix).encode())[:2] == ("no-kernels-for-arch", "gfx1031")


PASTES = {
    "cut by a terminal": lambda text: cut(text, 80),
    "wrapped and quoted": lambda text: prefixed(wrapped(text, 50), "> "),
    "ranks": lambda text: prefixed(text, "[rank1]: "),
    "timestamps": lambda text: prefixed(text, "2026-03-01T10:00:00.1234567Z "),
    "code spans": lambda text: "\n".join(f"`{line}`" for line in text.splitlines()),
    "one JSON string": lambda text: json.dumps({"log": text}, ensure_ascii=False),
    "Markdown escapes": lambda text: text.replace("_", "\\_"),
    "curly quotes": lambda text: text.replace("'", "\u2019").replace('"', "\u201d"),
}


@pytest.mark.parametrize("paste", PASTES)
def test_samples_survive_pasting(paste):
    share = SAMPLES[list(PASTES).index(paste) :: len(PASTES)]  # Each sample is tried in one form, to save time.
    assert [name for name, text in share if name not in named(PASTES[paste](text))] == []


def test_a_notebook_is_read_by_its_outputs():
    cells = [
        {"cell_type": "markdown", "source": ["If you see: Torch not compiled with CUDA enabled"]},
        {"cell_type": "code", "outputs": [{"text": ["a\n"]}, {"traceback": ["b", f"\x1b[31m{MESSAGE}\x1b[0m"]}]},
    ]
    (finding,) = explain_text(json.dumps({"cells": cells}, indent=1)).findings
    assert finding.evidence == (f"cell 2, line 3: {MESSAGE}",)


def test_a_compressed_log_that_breaks_off_is_read_as_far_as_it_goes():
    data = gzip.compress((LOG + "".join(f"step {n}\n" for n in range(9000))).encode())
    explanation = read_log(io.BytesIO(data[:-2000])).explain()
    assert explanation.damage and explanation.findings[0].id == "no-kernels-for-arch"


@pytest.mark.parametrize("head", [b"\x89PNG\r\n", b"\x7fELF\x02", b"PK\x03\x04", b"\x1f\x8b\x08broken"])
def test_what_is_no_log_is_refused(head):
    with pytest.raises(InputError) as refusal:
        read_log(io.BytesIO(head)).explain()
    assert refusal.value.hint


@pytest.mark.parametrize("before", [PIECE_BYTES - 100, PIECE_BYTES - 20, 2 * PIECE_BYTES - 110, 3 * PIECE_BYTES - 5])
@pytest.mark.parametrize("end", ["\n", " ", "x"])
def test_a_message_across_two_pieces(before, end):
    filler = ("abcdefghi" + end) * PIECE_BYTES
    text = f"{filler[:before]} {MESSAGE} {filler[: 3 * PIECE_BYTES]}"
    assert found_in(text.encode()) == ("no-kernels-for-arch", "gfx1031", (filler[:before].count("\n") + 1,))


def test_one_enormous_line_takes_little_memory(tmp_path):
    path = tmp_path / "line.log"
    path.write_text(("x" * 5000 + " error: failed ") * 4000 + MESSAGE + " word" * 500_000)
    explain_text("")
    tracemalloc.start()
    try:
        (finding,) = read_log(path).explain().findings
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 2
    finally:
        tracemalloc.stop()
    assert finding.lines == (1,) and len(finding.evidence[0]) < 300


def test_noise_does_not_hide_a_late_message():
    words = [f"{a}{b}{c}" for a in "abcdefghijklmnop" for b in "abcdefghijklmnop" for c in "abcdefgh"]
    noise = "".join(f"dlopen lib{word}.so: cannot open shared object file\n" for word in words)
    assert named(noise + "ImportError: libcudart.so.12: cannot open shared object file\n")[0] == "cuda-lib-not-found"


def test_repeats_are_quoted_once():
    (finding,) = explain_text("".join(f"[rank{n}]: {MESSAGE}\n" for n in range(500))).findings
    assert len(finding.evidence) == 1 and finding.lines[:2] == (1, 2)
