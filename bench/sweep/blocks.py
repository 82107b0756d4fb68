"""The operators that bandwidth bounds, and whole blocks."""

from collections.abc import Iterator

from .. import flux, h3
from ..bandwidth import cases, kitchen
from ..harness import Case, Setting
from .table import Shapes, swept

#: Rows and columns.
ACTIVATIONS: Shapes = {
    "SDXL, f16": (2048, 1280),
    "SD3": (8864, 1536),
    "Wan 14B": (32768, 5120),
    "a prompt": (96, 4096),
    "tiny": (32, 128),
}


def bandwidth_cases(setting: Setting, rows: int, columns: int) -> Iterator[Case]:
    return cases(setting, setting.gaussian(rows, columns), kitchen)


def bandwidth(setting: Setting) -> Iterator[Case]:
    """Quantizers, RoPE and norms, untuned shapes"""
    return swept(setting, ACTIVATIONS, bandwidth_cases)


def blocks(setting: Setting) -> Iterator[Case]:
    """The FLUX block and the H3 module, untuned shapes"""
    pictures: Shapes = {"a small picture": (1, 1280), "a batch, f16": (2, 2381), "tiny": (1, 9)}
    yield from swept(setting, pictures, flux.single_block, "FLUX")
    yield from swept(setting, {"a short clip": (5519,)}, h3.module, "H3")
