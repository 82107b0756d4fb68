"""Checks and times Warploom and its peers. `python -m bench.report` then writes the table and the chart."""

import argparse
import datetime
import os
import sys
import time
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path

import torch

from . import (
    attention,
    bandwidth,
    draft,
    examples,
    flux,
    gemm,
    h3,
    low_bit,
    older,
    overhead,
    products,
    results,
    routed,
    sweep,
)
from .harness import Case, Setting, compare
from .results import Comparison, Entry, Row

#: The docstring of each is the row's title. The peers that are slow to compile come last.
ROWS: dict[str, Callable[[Setting], Iterator[Case]]] = {
    "gemm-bf16": gemm.plain,
    "gemm-gelu": gemm.with_gelu,
    "gemm-fp8": gemm.fp8,
    "attention-dense": attention.dense,
    "draft-video": draft.video,
    "int8-video": low_bit.video,
    "int8-image": low_bit.image,
    "int8-temporal": low_bit.temporal,
    "sol-top-k": routed.top_k,
    "sol-threshold": routed.threshold,
    "sol-spike-image": routed.short,
    "product-svdquant": products.svdquant,
    "product-awq-few": products.awq_few_rows,
    "product-awq-many": products.awq_many_rows,
    "product-awq-odd": products.awq_other_shapes,
    "product-block-scaled": products.block_scaled,
    "product-int8-large": products.int8,
    "product-int8-odd": products.int8_other_shapes,
    "product-int8-rotated": products.int8_rotated,
    "older-attention": older.dense,
    "older-int8": older.int8,
    "bandwidth-large": bandwidth.large,
    "bandwidth-unaligned": bandwidth.unaligned,
    "bandwidth-small": bandwidth.small,
    "block-flux": flux.single_block,
    "block-h3": h3.module,
    **sweep.ROWS,
    "host-call": overhead.small_call,
    "host-compile": overhead.first_result,
    "attention-sparse": attention.sparse,
    "example-alibi": examples.alibi,
    "example-soft-cap": examples.soft_cap,
    "example-window": examples.sliding_window,
    "example-swiglu": examples.swiglu,
}


def describe_machine(setting: Setting) -> str:
    if not setting.is_real:
        return f"the simulator ({os.environ.get('WARPLOOM_DEVICE')}), tiny shapes"
    peers = [
        f"{own.name} {own.version}"
        for name in ("triton", "fa3-fwd", "comfy-kitchen")
        for own in metadata.distributions(name=name)
    ]
    versions = [f"PyTorch {torch.__version__}", f"cuDNN {torch.backends.cudnn.version()}", *peers]
    return ", ".join([torch.cuda.get_device_name(), *versions, str(datetime.date.today())])


def describe(comparison: Comparison) -> str:
    def outcome(entry: Entry) -> str:
        error = "" if entry.error is None else f" (error {entry.error:.2g})"
        peak = f" in {entry.peak_bytes / 2**20:.0f} MiB" if entry.peak_bytes else ""
        figures = f"FAILS ({entry.failure})" if entry.failure else f"{entry.median:.4g} ms{peak}{error}"
        return f"{entry.name} {figures}"

    ratio = f"{comparison.speedup:.3f}x" if comparison.speedup else "-"
    share = f"{comparison.share_of_limit:.0%}" if comparison.share_of_limit else "-"
    outcomes = "; ".join(map(outcome, [comparison.ours, *comparison.peers]))
    return f"  {comparison.workload:56} {ratio:>7} {share:>4}  {outcomes}"


def run_row(name: str, setting: Setting) -> Row:
    start, row = time.perf_counter(), Row(str(ROWS[name].__doc__), describe_machine(setting), [])
    print(f"{name}: {row.title}", flush=True)
    torch.manual_seed(0)
    for case in ROWS[name](setting):
        row.comparisons.append(compare(case, setting))
        print(describe(row.comparisons[-1]), flush=True)
    mean = f"geometric mean {row.speedup:.3f}x" if row.speedup else "no mean"
    print(f"  {mean}; took {time.perf_counter() - start:.1f} s", flush=True)
    return row


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"a name or a part of one; of {', '.join(ROWS)}")
    parser.add_argument("-o", "--output", type=Path, default=results.DEFAULT_PATH, help="its other rows are kept")
    parser.add_argument("--simulate", action="store_true", help="test the benchmarks on tiny CPU tensors")
    options = parser.parse_args()
    for part in options.rows:
        if not any(part in name for name in ROWS):
            parser.error(f"no row is called {part!r}; the rows are {', '.join(ROWS)}")
    if options.simulate and options.output == results.DEFAULT_PATH:
        parser.error("--simulate measures nothing, so it needs an --output of its own")
    if not options.simulate and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    if options.simulate:
        os.environ.setdefault("WARPLOOM_DEVICE", "sim:sm90")

    setting = Setting(torch.device("cpu" if options.simulate else "cuda"))
    chosen = [name for name in ROWS if any(part in name for part in options.rows or [""])]
    rows = results.read(options.output) if options.output.exists() else {}
    with torch.no_grad():
        for name in chosen:
            rows[name] = run_row(name, setting)
            results.write(options.output, rows)
    return int(any(comparison.ours.failure for name in chosen for comparison in rows[name].comparisons))


if __name__ == "__main__":
    sys.exit(main())
