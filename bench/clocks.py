"""Ways to time a call. Each gives milliseconds."""

import statistics
import time
from collections.abc import Callable

import torch

Call = Callable[[], object]
Clock = Callable[[Call], float]

#: Several times the largest L2 cache.
FLUSH_BYTES = 256 << 20
ROUND_MILLISECONDS = 80
LEAST_REPEATS = 3
#: The calls that tell how many fit in a round.
PROBES = 2
#: Few enough calls that the driver's queue never fills, which would make the host wait for the GPU.
BURST_CALLS = 200
BURSTS = 10


def device_time(call: Call, milliseconds: float = ROUND_MILLISECONDS, idle_cycles: int = 0) -> float:
    """The median time between CUDA events round the call, from a cold L2, after a warm-up.

    The GPU spins for `idle_cycles` before each flush, which lets a slow host get ahead of it.
    """
    flush = torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")

    def run(repeats: int) -> tuple[list[float], float]:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(repeats)]
        for start, end in events:
            if idle_cycles:
                torch.cuda._sleep(idle_cycles)
            flush.zero_()
            start.record()
            call()
            end.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) for start, end in events], events[0][0].elapsed_time(events[-1][1]) / repeats

    repeats = max(LEAST_REPEATS, round(milliseconds / run(PROBES)[1]))
    warm_up = repeats // 4
    return statistics.median(run(warm_up + repeats)[0][warm_up:])


def host_time(call: Call) -> float:
    """How long the call keeps the host busy, without waiting for the GPU."""
    bursts = []
    for _ in range(BURSTS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(BURST_CALLS):
            call()
        bursts.append((time.perf_counter() - start) * 1e3 / BURST_CALLS)
    return statistics.median(bursts)


def wall_time(call: Call) -> float:
    """One call, until its result is there."""
    wait_for_gpu()
    start = time.perf_counter()
    call()
    wait_for_gpu()
    return (time.perf_counter() - start) * 1e3


def wait_for_gpu() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
