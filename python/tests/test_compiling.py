"""Source files, the compiler's process, the cache and bundles."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import KERNELS, python

import warploom

FILL = """use value::{VALUE};
kernel fill(out y: f32[N]) {
\tgrid n in tiles(N, 128) { y[n] = zeros<f32>[128] + VALUE; }
}
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLOOM_CACHE", str(tmp_path / "cache"))
    (tmp_path / "value.tile").write_text("const VALUE = 1.0;")
    (tmp_path / "fill.tile").write_text(FILL)
    return tmp_path / "fill.tile"


def filled(module):
    module.fill(y := torch.zeros(4))
    return y[0].item()


def entries(source):
    return sorted(source.with_name("cache").glob("*"))


def test_a_mistake_has_its_file_and_line(source):
    source.write_text(FILL.replace("y[n]", "z[n]"))
    with pytest.raises(warploom.CompileError, match=r"(?s)`z`.*fill\.tile:3"):
        warploom.compile(source)
    with pytest.raises(FileNotFoundError, match=r"absent\.tile"):
        warploom.compile(source.with_name("absent.tile"))


def test_a_schedule_file_is_honoured_or_refused(source):
    source.with_suffix(".schedules.ron").write_text('[(kernel: "fill", variants: [(schedule: (warps: 5))])]')
    with pytest.raises(warploom.CompileError, match="warps must be one of"):
        filled(warploom.compile(source))


def test_odd_names_and_line_ends_change_nothing(source, monkeypatch):
    monkeypatch.chdir(source.parent)
    source.with_name("-größe $x.tile").write_bytes(b"\xef\xbb\xbf" + FILL.replace("\n", "\r\n").encode())
    assert filled(warploom.compile("-größe $x.tile")) == 1


def test_a_module_keeps_the_source_that_it_read(source):
    earlier = warploom.compile(source)
    source.with_name("value.tile").write_text("const VALUE = 2.0;")
    later = warploom.compile(source)
    source.unlink()
    assert not entries(source)
    assert (filled(earlier), filled(later), len(entries(source))) == (1, 2, 2)


def test_the_cache_is_reused_and_mended(source):
    filled(warploom.compile(source))
    (entry,) = entries(source)
    sound, written = entry.read_bytes(), entry.stat().st_mtime_ns
    assert (filled(warploom.compile(source)), entry.stat().st_mtime_ns) == (1, written)
    entry.write_bytes(sound[:-9])
    assert (filled(warploom.compile(source)), entry.read_bytes()) == (1, sound)


def test_a_cache_that_cannot_be_written_is_done_without(source):
    source.with_name("cache").write_text("a file")
    assert filled(warploom.compile(source)) == 1


def test_threads_may_need_the_same_code_at_once(source):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(filled, [warploom.compile(source)] * 4)) == [1] * 4


@pytest.mark.skipif(os.name == "nt", reason="the stand-in is a script")
def test_a_compiler_that_aborts_is_an_exception(source, monkeypatch):
    compiler = source.with_name("compiler")
    compiler.write_text(f"#!{sys.executable}\nimport os\nos.write(2, b'LLVM ERROR')\nos.abort()\n")
    compiler.chmod(0o755)
    monkeypatch.setattr("warploom._kernels.EXECUTABLE", compiler)
    with pytest.raises(warploom.CompileError, match=r"(?s)SIGABRT.*LLVM ERROR"):
        filled(warploom.compile(source))


def test_a_bundle_needs_no_compiler(source, monkeypatch):
    folder = source.with_name("bundle")
    python("-c", "import sys, warploom_cli; sys.exit(warploom_cli.main())", "build", source, "-o", folder)
    monkeypatch.setattr("warploom._kernels.EXECUTABLE", source.with_name("absent"))
    assert filled(warploom.load(folder)) == 1
    with pytest.raises(ValueError, match="not a Warploom bundle"):
        warploom.load(KERNELS)
    with pytest.raises(FileNotFoundError, match="absent"):
        warploom.load(source.with_name("absent"))


def test_code_for_unaligned_views_is_built_when_one_comes(source):
    module, y = warploom.compile(source), torch.zeros(9)
    assert (filled(module), len(entries(source))) == (1, 1)
    module.fill(y[1::2])
    assert (y.tolist(), len(entries(source))) == ([0, 1] * 4 + [0], 2)
