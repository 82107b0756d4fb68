"""Which steps of a sampler run dense attention, which spike attention, and which reuse the result before."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

import torch
from torch import Tensor

__all__ = ["StepCache", "first_step", "step_index", "step_mode"]

Mode = Literal["dense", "spike", "cached"]

#: The last steps settle the fine detail.
DENSE_AT_THE_END = 2
#: A sampler may evaluate the model at a sigma that it has computed again, and so rounded otherwise.
SIGMA_TOLERANCE = 1e-5


def first_step(steps: int, start: float) -> int:
    """The first step from the share `start` on. It is found in integers, so that no rounding can move it."""
    if not 0 <= start <= 1:
        raise ValueError(f"`start` is {start}, but must be a share of the steps, from 0 to 1")
    return (round(10000 * start) * steps + 9999) // 10000


def step_mode(step: int, steps: int, start: float = 0.35, cache: bool = True) -> Mode:
    """The mode of a step, for a sampler that evaluates the model once in each."""
    first = first_step(steps, start)
    if step < first or step >= steps - DENSE_AT_THE_END:
        return "dense"
    return "cached" if cache and (step - first) % 2 else "spike"


def step_index(sigma: float, sigmas: Sequence[float]) -> int:
    """The step in which `sigma` lies, among falling `sigmas`."""
    return max((step for step, own in enumerate(sigmas) if own >= sigma * (1 - SIGMA_TOLERANCE)), default=0)


class StepCache:
    """Keeps each result of one evaluation of the model for the next, which takes it in place of computing its own.

    A result is reused once at most, and only by the evaluation that directly follows. So a sampler may evaluate the
    model any number of times in a step.
    """

    def __init__(self) -> None:
        self._before: dict[Hashable, Tensor] = {}
        self._kept: dict[Hashable, Tensor] = {}
        self._calls: Counter[Hashable] | None = None

    @contextmanager
    def evaluation(self) -> Iterator[None]:
        """Encloses all calls of the model at one sigma. Outside it nothing is kept or reused."""
        self._before, self._kept, self._calls = self._kept, {}, Counter()
        try:
            yield
        finally:
            self._before, self._calls = {}, None

    def attend(self, key: Hashable, compute: Callable[[], Tensor], keep: bool | Callable[[], bool] = True) -> Tensor:
        """What the evaluation before kept under `key`, or else `compute()`, of which a copy is kept if `keep` holds.

        `key` names the conditioning, the block and the shape. Calls with one key, as of tiles, pair up in order.
        A function for `keep` is asked only when there is a new result.
        """
        if self._calls is None:
            return compute()
        slot = key, self._calls[key]
        self._calls[key] += 1
        if slot in self._before:
            return self._before.pop(slot)
        result = compute()
        if keep() if callable(keep) else keep:
            # The caller may write to what it is given. With no room for a copy, the next evaluation computes.
            with suppress(torch.OutOfMemoryError):
                self._kept[slot] = result.clone()
        return result

    def clear(self) -> None:
        """Ends a run, and frees all that is kept."""
        self._before, self._kept = {}, {}

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""
        return sum(result.nbytes for results in (self._before, self._kept) for result in results.values())
