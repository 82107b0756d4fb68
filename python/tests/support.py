"""Data, references in f64, and fresh interpreters."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

TESTS = Path(__file__).parent
ROOT = TESTS.parent.parent
KERNELS = TESTS / "kernels.tile"
FLOATS = [torch.bfloat16, torch.float16, torch.float32]

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def gaussian(device, *shape, dtype=torch.bfloat16):
    return torch.randn(shape, device=device).to(dtype)


def layouts(x):
    """The same values: plain, one element off, with gaps between the rows, and with the first axis innermost."""
    shifted = x.new_empty(x.numel() + 1)[1:].view(x.shape)
    spaced = x.new_empty(*x.shape[:-1], x.shape[-1] + 3)[..., : x.shape[-1]]
    turned = x.new_empty(*x.shape[1:], x.shape[0]).movedim(-1, 0)
    return [x, *(view.copy_(x) for view in (shifted, spaced, turned))]


def assert_close(actual, expected):
    """Within the most that one rounding to bf16 can cost. A NaN fails."""
    assert actual.shape == expected.shape
    assert (actual.double() - expected).norm() <= 2**-8 * expected.norm()


def product(x, weight):
    return x.double() @ weight.double().T


def scores(q, k, scale=None):
    return q.double() @ k.double().mT * (scale or q.shape[-1] ** -0.5)


def attend(scores, v, visible=None):
    hidden = 0 if visible is None else torch.where(visible, 0, -torch.inf)
    return (scores + hidden).softmax(-1).nan_to_num() @ v.double()


def python(*arguments, cwd=TESTS, status=0, **environment):
    """What a fresh interpreter prints."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"PYTHONUTF8": "1"} | {name: str(value) for name, value in environment.items()}
    ran = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, encoding="utf-8", check=False)
    assert ran.returncode == status, ran.stdout[-2000:] + ran.stderr
    return ran.stdout + ran.stderr


def script(source, **environment):
    return python("-c", textwrap.dedent(source), **environment)
