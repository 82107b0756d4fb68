from collections.abc import Callable
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

VERSION: str
OPERATORS: list[str]

class CompileError(Exception): ...
class NeedsDispatcher(Exception): ...

class Kernel:
    name: str
    doc: str
    parameters: list[tuple[str, Literal["read", "written", "bool", "int", "float"]]]
    def launch(self, positional: tuple[object, ...], named: dict[str, object]) -> None: ...

class RecordedCall:
    source: Path | None
    device: str
    def append_to(self, log: Path) -> None: ...
    def tune(self, results: str | PathLike[str] | None, again: bool) -> str: ...

def record(run: Callable[[], object]) -> list[RecordedCall]: ...
def compile(path: str | PathLike[str], compiler: PathLike[str]) -> list[Kernel]: ...
def load(path: str | PathLike[str]) -> list[Kernel]: ...
def check_available(operator: str, gpu: int | None) -> None: ...
def multiplies(element: str, gpu: int | None) -> bool: ...
def check_temporal_policy(frames: int, bounds: list[int], penalty: list[float]) -> None: ...
def draft_partition(height: int, width: int, query_block_size: int) -> list[int]: ...
def attach_torch(torch: ModuleType) -> None: ...
def refuse_gradient(name: str, tensor: object) -> None: ...

draft_attention: Callable[..., Any]
ssb_prepare: Callable[..., Any]
ssb_finish: Callable[..., Any]
flux_single_block: Callable[..., Any]
modulate_rows: Callable[..., Any]
linear: Callable[..., Any]
linear_out: Callable[..., Any]
attention: Callable[..., Any]
attention_with_lse: Callable[..., Any]
block_sparse_attention: Callable[..., Any]
int8_attention: Callable[..., Any]
prequantize_int8_attention: Callable[..., Any]
int8_attention_from_prequantized: Callable[..., Any]
temporal_int8_attention: Callable[..., Any]
sol_attn: Callable[..., Any]
sol_attn_rows: Callable[..., Any]
temporal_sol_attn: Callable[..., Any]
spike_attention: Callable[..., Any]
gemv_awq_w4a16: Callable[..., Any]
int8_linear: Callable[..., Any]
mm_int8: Callable[..., Any]
quantize_svdquant_w4a4: Callable[..., Any]
scaled_mm_mxfp8: Callable[..., Any]
scaled_mm_nvfp4: Callable[..., Any]
scaled_mm_svdquant_w4a4: Callable[..., Any]

def rehearse(call: Callable[[], object]) -> int: ...
