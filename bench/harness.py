"""Checks each implementation of a workload, then times them in turn."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .clocks import Call, Clock, device_time, wall_time
from .results import Comparison, Entry

#: The card's clock drifts with its power draw, so every implementation gets a turn in each round.
#: Under a heavy load it dips by a tenth about once a second, for up to two rounds, and the median must outvote those.
ROUNDS = 11
SAMPLED_ROWS = 48
#: What an H100 reaches in a millisecond: bytes copied, and operations of its matrix units by the bits of an operand.
COPY_RATE, MATRIX_RATES = 2.97e9, {16: 867e9, 8: 1721e9}


@dataclass(frozen=True)
class Setting:
    """Where the workloads run. On the CPU they are tiny, which tests the benchmarks and measures nothing."""

    device: torch.device
    dtype: torch.dtype = torch.bfloat16

    @property
    def is_real(self) -> bool:
        return self.device.type == "cuda"

    def size(self, full: int, tiny: int) -> int:
        return full if self.is_real else min(full, tiny)

    def gaussian(self, *shape: int) -> Tensor:
        return torch.randn(shape, dtype=self.dtype, device=self.device)

    def smooth(self, batch: int, tokens: int, *rest: int) -> Tensor:
        """Like the activations of a video: it drifts over about 256 tokens, with some noise and a constant offset."""
        knots, place = self.gaussian(batch, tokens // 256 + 2, *rest), torch.arange(tokens, device=self.device)
        share = (place % 256 / 256).to(knots.dtype).view(tokens, *[1] * len(rest))
        drift = knots[:, place // 256].lerp_(knots[:, place // 256 + 1], share)
        return drift.add_(self.gaussian(batch, tokens, *rest), alpha=0.5).add_(self.gaussian(*rest), alpha=0.5)

    def sample(self, count: int) -> Tensor:
        """Some indices below `count`, the first and the last among them."""
        drawn = torch.randint(count, (SAMPLED_ROWS,), device=self.device)
        drawn[0], drawn[-1] = 0, count - 1
        return drawn


@dataclass
class Case:
    workload: str
    ours: Callable[[], Tensor]
    peers: dict[str, Callable[[], Tensor]]
    #: The exact values, in f64, of the part of a result that `sampled` takes.
    expected: Tensor
    sampled: Callable[[Tensor], Tensor]
    error_limit: float
    operations: float | None = None
    clock: Clock = device_time
    rounds: int = ROUNDS
    #: Timed like peers, but their results are not compared.
    yardsticks: dict[str, Call] = field(default_factory=dict)
    shows_memory: bool = False
    #: Each argument read once and each result written once.
    bytes_moved: float = 0
    operand_bits: int = 16

    @property
    def least_milliseconds(self) -> float:
        return max((self.operations or 0) / MATRIX_RATES[self.operand_bits], self.bytes_moved / COPY_RATE)


def compare(case: Case, setting: Setting) -> Comparison:
    ours, peers = Entry("Warploom"), [Entry(name) for name in case.peers]
    turns: list[tuple[Entry, Callable[[], Any]]]
    turns = list(zip([ours, *peers], [case.ours, *case.peers.values()], strict=True))
    for entry, call in turns:
        with recording_failure(entry):
            entry.error = relative_error(case.sampled(call()), case.expected)
            if case.shows_memory:
                with peak_memory(setting.device) as peak:
                    call()
                entry.peak_bytes = peak()
            if entry is ours and entry.error > case.error_limit:
                entry.failure = f"the error is {entry.error:.2g}, and the limit {case.error_limit:.2g}"
    for name, yardstick in case.yardsticks.items():
        peers.append(Entry(name))
        turns.append((peers[-1], yardstick))
    clock = case.clock if setting.is_real else wall_time
    for turn in range(case.rounds if setting.is_real else 1):
        first = turn % len(turns)
        for entry, call in turns[first:] + turns[:first]:
            if not entry.failure:
                with recording_failure(entry):
                    entry.milliseconds.append(clock(call))
    return Comparison(case.workload, case.operations, ours, peers, case.least_milliseconds)


def relative_error(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape or not actual.isfinite().all():
        raise ValueError("the result has the wrong shape, or is not finite")
    return float((actual.double() - expected).norm() / expected.norm())


@contextmanager
def peak_memory(device: torch.device) -> Iterator[Callable[[], int | None]]:
    """Gives a function that says how many bytes of a GPU's memory were taken at most since the start."""
    if device.type != "cuda":
        yield lambda: None
        return
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    yield lambda: torch.cuda.max_memory_allocated() - before


@contextmanager
def recording_failure(entry: Entry) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # That an implementation is missing or cannot do the job is a result too.
        entry.failure = " ".join(f"{type(error).__name__}: {error}".split())[:400]
