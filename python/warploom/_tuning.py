"""Finds the fastest variant of each call on this GPU."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

from warploom_cli import EXECUTABLE

from . import _native


def tune(
    run: Callable[[], object],
    *,
    search: bool = False,
    results: str | PathLike[str] | None = None,
    again: bool = False,
) -> list[dict[str, Any]]:
    """Calls `run` once, then tunes each distinct call that it made, on tensors of the tuner's own.

    Later calls use the winners, in this process and in others. Each result is printed, and stored as it comes.

    Args:
        search: For kernels from `compile`, search all schedules and not only those built, and pin the winners in the
            `.schedules.ron` beside the source. Compile the file again to use them.
        results: The `.ron` file for the results, in place of the user's file for this GPU. WARPLOOM_TUNING must name
            it for calls to use it.
        again: Measure calls that have a result already.

    Returns:
        A report for each call, with its `key`, the `untuned` and the `best` variant, and the `speedup` between them.
    """
    calls, reports = _native.record(run), []
    for number, call in enumerate(calls, 1):
        print(f"tuning call {number} of {len(calls)}: ", end="", file=sys.stderr, flush=True)
        text = search_source(call, call.source, results, again) if search and call.source else call.tune(results, again)
        reports.append(json.loads(text))
        print(describe(reports[-1]), file=sys.stderr)
    return reports


def search_source(call: _native.RecordedCall, source: Path, results: str | PathLike[str] | None, again: bool) -> str:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "calls")
        call.append_to(log)
        options = [f"--device={call.device}", f"--calls={log}", "--pin", "--json"]
        options += ["--again"] * again + ([f"--results={Path(results)}"] if results else [])
        ran = subprocess.run([EXECUTABLE, "tune", *options, source], capture_output=True, encoding="utf-8", check=False)
    if ran.returncode:
        raise _native.CompileError(f"the search failed with status {ran.returncode}\n{ran.stderr}")
    return ran.stdout


def describe(report: dict[str, Any]) -> str:
    sizes = " ".join(f"{name}={size}" for name, size in report["key"]["sizes"].items())
    times = ", ".join(f"{which} {report[which]['microseconds']:.1f} us" for which in ("untuned", "best"))
    return f"{report['key']['kernel']} {sizes}: {times}" + ("" if report["measured"] else " (estimated)")
