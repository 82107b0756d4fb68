"""What the wheel holds, and how little it needs."""

import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from support import ROOT, python, script

import warploom
import warploom_cli

#: What every Linux with a C++ program on it has.
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z)\.so\.\d|ld-linux.*")


def test_one_wheel_serves_every_python():
    installed = metadata.distribution("warploom")
    assert "Tag: cp310-abi3-" in installed.read_text("WHEEL")
    assert (installed.version, installed.requires) == (warploom.__version__, None)
    assert python("-m", "warploom", "--version") == f"warploom {warploom.__version__}\n"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads ELF files")
@pytest.mark.parametrize("binary", [warploom._native.__file__, warploom_cli.EXECUTABLE], ids=["module", "command"])
def test_nothing_links_pytorch_cuda_or_llvm(binary):
    dynamic = subprocess.run(["readelf", "-d", binary], capture_output=True, text=True, check=True).stdout
    needed = re.findall(r"NEEDED.*\[(.*)\]", dynamic)
    assert needed and [name for name in needed if not SYSTEM_LIBRARIES.fullmatch(name)] == []


@pytest.mark.skipif(sys.platform != "linux", reason="PyPI's PyTorch is built for CUDA only on Linux")
def test_the_same_wheel_serves_pytorch_for_cuda_12_and_13():
    older = {"PYTHONPATH": Path(sys.prefix) / "cuda12", "CUDA_VISIBLE_DEVICES": ""}
    source = "import torch, warploom; print(torch.version.cuda.split('.')[0], warploom._native.__file__)"
    assert script(source).endswith(f"13 {warploom._native.__file__}\n")
    assert script(source, **older).endswith(f"12 {warploom._native.__file__}\n")
    python("-m", "pytest", "test_operators.py", "test_kernels.py", "test_tracing.py", **older)


def test_kernels_need_neither_pytorch_nor_any_tool(tmp_path):
    source = """
        import sys
        sys.modules["torch"] = None
        import numpy as np, warploom
        y = np.ones((2, 2), np.float32)
        warploom.compile("kernels.tile").axpy(y.copy(), y, 2)
        print(y.sum())
        warploom.linear(y, y)
    """
    output = script(source, status=1, PATH="", WARPLOOM_CACHE=tmp_path)
    assert "12.0\n" in output and "ImportError: warploom.linear needs PyTorch" in output


def test_operators_need_no_compiler_and_no_recent_pytorch():
    source = """
        import torch, warploom_cli
        warploom_cli.EXECUTABLE = torch.Tensor.__dlpack_c_exchange_api__ = None
        import warploom
        from support import *
        x, weight = gaussian("cpu", 9, 67)[:, 1:65], gaussian("cpu", 64, 48).T
        assert_close(warploom.linear(x, weight, out_dtype=torch.float32), product(x, weight))
        print(warploom.is_available("linear"), warploom.linear(x.to("meta"), weight.to("meta")).shape)
    """
    assert script(source, PATH="", CUDA_VISIBLE_DEVICES="").startswith("False torch.Size([9, 48])")


@pytest.mark.parametrize("page", ["python.md", "quantizers.md", "quantized-products.md", "attention.md"])
def test_the_guide_runs(tmp_path, page):
    guide = (ROOT / "docs" / page).read_text(encoding="utf-8")
    for name, text in re.findall(r"Save this as `(.*)`:\n\n```tile\n((?s:.*?))```", guide):
        (tmp_path / name).write_text(text, encoding="utf-8")
    examples = re.findall(r"```python\n((?s:.*?))```", guide)
    assert examples
    (tmp_path / "guide.py").write_text("\n".join(examples), encoding="utf-8")
    python("guide.py", cwd=tmp_path)
