"""What reaches the driver, seen through the runtime's mock of it, which has two H100s and runs nothing."""

import re
import shutil
import subprocess
import sys
import textwrap

import pytest
import torch
from support import ROOT, script

from warploom import OPERATORS

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("rustc") or torch.cuda.is_available(),
    reason="the mock driver needs Linux, rustc, and no real driver in its way",
)


@pytest.fixture(scope="module")
def on_mock(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("driver"), ROOT / "runtime/tests/runtime/mock/libcuda.rs"
    options = ["--edition=2024", "--crate-type=cdylib", "--crate-name=cuda", "--out-dir", folder]
    subprocess.run(["rustc", *options, source], check=True)

    def run(source, version=12080, **environment):
        source = "from on_mock_gpus import *\nimport warploom\n" + textwrap.dedent(source)
        return script(source, LD_LIBRARY_PATH=folder, MOCK_CUDA_VERSION=version, MOCK_CUDA_LOG=1, **environment)

    return run


def launches(log):
    """The stream and the GPU of each."""
    return [(int(stream), int(gpu)) for stream, gpu in re.findall(r"driver: launch .* on (\d+) in 10(\d)", log)]


def test_the_tensors_gpu_and_its_current_stream_decide(on_mock):
    log = on_mock("""
        import ctypes, threading, pytest
        driver, current = ctypes.CDLL("libcuda.so"), ctypes.c_size_t()
        driver.cuCtxPushCurrent_v2(ctypes.c_size_t(100))
        for gpu, stream in [(1, 11), (0, 12), (1, 13)]:
            streams[gpu] = stream
            calls(gpu)["linear"]()
            driver.cuCtxGetCurrent(ctypes.byref(current))
            assert current.value == 100
        thread = threading.Thread(target=calls(0)["attention"])
        thread.start(), thread.join()
        x = torch.zeros(8, 8).half()
        with pytest.raises(ValueError, match="`weight` is on cuda:1, but `x` is on cuda:0"):
            warploom.linear(x.as_subclass(tensors_of(0)), x.as_subclass(tensors_of(1)))
    """)
    assert launches(log) == [(11, 1), (12, 0), (13, 1), (12, 0)]


def test_first_calls_do_nothing_that_a_capture_forbids(on_mock):
    source = """
        streams[0] = 7
        for call in calls(0).values():
            call()
        x = torch.zeros(2, 8, 8).as_subclass(tensors_of(0))
        warploom.compile("kernels.tile").axpy(x[0], x[1])
    """
    made = launches(on_mock(source, MOCK_CUDA_CAPTURING=1))
    assert set(made) == {(7, 0)} and len(made) > len(OPERATORS)


@pytest.mark.parametrize("version", [12000, 12080, 13000])
def test_what_is_available_launches(on_mock, version):
    source = """
        for operator in warploom.OPERATORS:
            assert warploom.is_available(operator, "cuda:1") and not warploom.is_available(operator, "cuda:2")
            calls(1)[operator]()
    """
    log = on_mock(source, version)
    assert set(launches(log)) == {(0, 1)} and len(launches(log)) >= len(OPERATORS)
    assert set(re.findall(r"\.version (\S+?)\\n", log)) == {"8.0"}


def test_an_old_driver_is_refused_with_the_version_needed(on_mock):
    source = """
        import pytest
        for operator in warploom.OPERATORS:
            assert not warploom.is_available(operator)
            with pytest.raises(RuntimeError, match="the driver is for CUDA 11.8; update it to 12.0"):
                calls(0)[operator]()
    """
    assert not launches(on_mock(source, 11080))
