"""Samples with a stack of random FLUX single-stream blocks in each mode, and prints time, peak memory and error."""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

import warploom
from warploom.step_cache import StepCache, step_mode

from .clocks import wall_time
from .flux import CHANNELS, HEAD, TOKENS, Block, kitchen_rope, plain_rope, rotations
from .harness import Setting, peak_memory, relative_error

BLOCKS, STEPS, TEXT_TOKENS = 38, 20, 512
#: Takes `x`, `vec`, the step and the block's place.
RunBlock = Callable[[Tensor, Tensor, int, int], Tensor]


@dataclass
class Loop:
    """Euler steps, in which what the blocks add to the picture's tokens is the velocity."""

    text: Tensor
    noise: Tensor
    #: `vec` moves from the first to the second.
    conditions: Tensor
    pe: Tensor
    steps: int
    depth: int
    cache: StepCache = field(default_factory=StepCache)

    def sample(self, run: RunBlock, depth: int) -> Tensor:
        """How far the picture moves."""
        picture = self.noise.float()
        for step in range(self.steps):
            vec, start = self.conditions[0].lerp(self.conditions[1], step / self.steps), picture.to(self.text.dtype)
            x = torch.cat([self.text, start], 1)
            with self.cache.evaluation():
                for place in range(depth):
                    x = run(x, vec, step, place)
            picture.add_(x[:, self.text.shape[1] :] - start, alpha=-1 / self.steps)
        self.cache.clear()
        return picture.sub_(self.noise)

    def dense(self, blocks: list[Block], **options: Any) -> RunBlock:
        return lambda x, vec, _, place: warploom.flux_single_block(x, vec, self.pe, *blocks[place].arguments, **options)

    def scheduled(self, blocks: list[Block], keep: bool, **options: Any) -> RunBlock:
        def run(x: Tensor, vec: Tensor, step: int, place: int) -> Tensor:
            if step_mode(step, self.steps) == "dense":
                return self.dense(blocks, **options)(x, vec, step, place)
            weights = blocks[place].arguments
            *heads, mlp, gate = warploom.ssb_prepare(
                x, vec, self.pe, *weights[:8], fp8_activations=True, quantize_mlp=True
            )
            q, k, v = (own.transpose(1, 2) for own in heads)
            spike = partial(
                warploom.spike_attention, q, k, v, sink_tokens=self.text.shape[1], tokens_first=True, **options
            )
            return warploom.ssb_finish(x, self.cache.attend(place, spike, keep).flatten(2), mlp, gate, *weights[8:])

        return run

    def measure(self, run: RunBlock) -> tuple[Tensor, float, int]:
        """The result, the seconds and the peak bytes, after one block has loaded every kernel."""
        results: list[Tensor] = []
        if self.text.is_cuda:
            self.sample(run, 1)
        with peak_memory(self.text.device) as peak:
            milliseconds = wall_time(lambda: results.append(self.sample(run, self.depth)))
        return results[0], milliseconds / 1e3, peak() or 0


def table(setting: Setting) -> str:
    tokens, channels, text = setting.size(TOKENS, 8), setting.size(CHANNELS, HEAD), setting.size(TEXT_TOKENS, 2)
    inputs = (
        setting.gaussian(1, text, channels),
        setting.smooth(1, tokens - text, channels),
        setting.gaussian(2, 1, channels),
    )
    loop = Loop(*inputs, rotations(setting, tokens), setting.size(STEPS, 7), setting.size(BLOCKS, 1))
    narrow = [Block.random(setting, channels) for _ in range(loop.depth)]
    wide, rope = [block.widened(torch.bfloat16) for block in narrow], kitchen_rope if setting.is_real else plain_rope
    modes: dict[str, RunBlock] = {
        "eager bf16": lambda x, vec, _, place: wide[place].eager(x, vec, loop.pe, rope),
        "bf16, dense": loop.dense(wide),
        "fp8, dense": loop.dense(narrow),
        "fp8, spike": loop.scheduled(narrow, keep=False),
        "fp8, spike and cache": loop.scheduled(narrow, keep=True),
        "fp8, dense, 8-bit attention": loop.dense(narrow, precision="int8"),
        "fp8, spike and cache, 8-bit attention": loop.scheduled(narrow, keep=True, precision="int8"),
    }
    measured = {name: loop.measure(run) for name, run in modes.items()}
    expected, slowest, _ = measured["eager bf16"]
    lines = ["| Mode | Seconds | Speed-up | Peak MiB | Error |", "|---|--:|--:|--:|--:|"]
    for name, (result, seconds, peak) in measured.items():
        error = "" if result is expected else f"{relative_error(result, expected.double()):.4f}"
        lines.append(f"| {name} | {seconds:.2f} | {slowest / seconds:.2f}× | {peak / 2**20:.0f} | {error} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.loop", description=__doc__)
    parser.add_argument("--simulate", action="store_true", help="test the benchmark on tiny CPU tensors")
    if is_simulated := parser.parse_args().simulate:
        os.environ.setdefault("WARPLOOM_DEVICE", "sim:sm90")
    elif not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    torch.manual_seed(0)
    with torch.no_grad():
        print(table(Setting(torch.device("cpu" if is_simulated else "cuda"))))


if __name__ == "__main__":
    main()
