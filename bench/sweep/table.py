"""Turns a table of shapes into cases."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch

from ..clocks import device_time
from ..harness import Case, Setting

#: By name. One whose name ends in "f16" is run in that type, and "tiny" is the only one that the simulator runs.
Shapes = dict[str, tuple[int, ...]]
#: The cases are many, so their rounds are few and short.
ROUNDS, ROUND_MILLISECONDS = 5, 8
#: Longer than any call keeps the host busy, so that only the GPU's time counts.
IDLE_CYCLES = 600_000


def swept(
    setting: Setting, shapes: Shapes, make: Callable[..., Case | Iterator[Case]], kind: str = ""
) -> Iterator[Case]:
    """`make` takes the setting and the sizes of a shape."""
    clock = partial(device_time, milliseconds=ROUND_MILLISECONDS, idle_cycles=IDLE_CYCLES)
    for name, shape in shapes.items():
        if setting.is_real or name == "tiny":
            made = make(replace(setting, dtype=torch.float16) if name.endswith("f16") else setting, *shape)
            for case in [made] if isinstance(made, Case) else made:
                workload = f"{kind}{kind and ', '}{name}: {case.workload}"
                shows_memory = case.shows_memory or name == "ten times"
                yield replace(case, workload=workload, clock=clock, rounds=ROUNDS, shows_memory=shows_memory)
