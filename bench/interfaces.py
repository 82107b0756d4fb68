"""Times the benchmarks' calls through Python, through Rust and through the command line, and compares the three."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from warploom import _native
from warploom_cli import EXECUTABLE

from .__main__ import ROWS
from .clocks import device_time
from .harness import Case, Setting
from .sweep.table import IDLE_CYCLES

MILLISECONDS = 8
#: Smaller tensors, such as scales and masks, reach Rust with their contents. So do all of indices. Others are random.
LARGEST_COPY = 2 << 20
ELEMENTS = {
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float32: "f32",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e8m0fnu: "e8m0",
    torch.int32: "i32",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.bool: "bool",
}


class OperatorCalls(TorchDispatchMode):
    """Notes the name and the arguments of each call of `torch.ops.warploom`."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[tuple[str, dict[str, Any]]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace == "warploom":
            defaults = {own.name: own.default_value for own in func._schema.arguments}
            self.calls.append((func._opname, defaults | dict(zip(defaults, args, strict=False))))
        return func(*args, **kwargs or {})


def describe(value: object, file: Path) -> object:
    if not isinstance(value, Tensor):
        return ELEMENTS[value] if isinstance(value, torch.dtype) else value
    layout = {"shape": value.shape, "strides": value.stride(), "address": value.data_ptr()}
    span = 1 + sum((size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True))
    is_copied = value.dtype in (torch.int32, torch.bool) or span * value.element_size() <= LARGEST_COPY
    if is_copied:
        value.as_strided([span], [1]).view(torch.uint8).cpu().numpy().tofile(file)
    return {"element": ELEMENTS[value.dtype], "file": str(file) if is_copied else None, **layout}


def request(case: Case, log: Path) -> str | None:
    """Logs the case's launches, and describes its call. A case of several calls, such as a module, has none."""
    with OperatorCalls() as seen:
        launches = _native.record(case.ours)
    if len(seen.calls) != 1:
        return None
    for launch in launches:
        launch.append_to(log)
    operator, arguments = seen.calls[0]
    described = {name: describe(value, log.with_suffix(f".{name}")) for name, value in arguments.items()}
    return json.dumps({"operator": operator, "arguments": described, "log": str(log)})


def lines(*command: object, given: str = "") -> list[str]:
    ran = subprocess.run(list(map(str, command)), input=given, stdout=subprocess.PIPE, encoding="utf-8", check=True)
    return ran.stdout.splitlines()


def compare(cases: Iterable[Case], setting: Setting, program: Path) -> None:
    """Prints each case's milliseconds in Python, and those of the others as multiples of them."""
    with tempfile.TemporaryDirectory() as folder:
        requests, python = {}, {}
        for number, case in enumerate(cases):
            log = Path(folder, str(number))
            if line := request(case, log):
                requests[log] = line
                python[log] = case.workload, setting.is_real and device_time(case.ours, MILLISECONDS, IDLE_CYCLES)
        torch.cuda.empty_cache()
        device = "cuda:0" if setting.is_real else os.environ["WARPLOOM_DEVICE"]
        rust = lines(program, device, MILLISECONDS, given="\n".join(requests.values()))
        if not setting.is_real or not requests:
            print(f"  {len(rust)} calls launch the same from Rust")
            return
        replayed = defaultdict(list)
        logs = [f"--calls={log}" for log in requests]
        for row in map(json.loads, lines(EXECUTABLE, "bench", "--stock", "--json", f"--time={MILLISECONDS}", *logs)):
            replayed[Path(row["settings"]["log"])].append(row["variants"][0]["median_ms"])
    ratios = defaultdict(list)
    for (log, (workload, time)), answer in zip(python.items(), map(json.loads, rust), strict=True):
        launches = [own for own, count in zip(replayed[log], answer["counts"], strict=True) for _ in range(count)]
        by_rust, by_command = answer["milliseconds"] / time, sum(launches) / time
        print(f"  {workload:64} {time:8.4g} ms; Rust {by_rust:.3f}; command line {by_command:.3f} in {len(launches)}")
        ratios["Rust"].append(by_rust)
        ratios[f"command line, {'one launch' if len(launches) == 1 else 'several launches'}"].append(by_command)
    for way, found in ratios.items():
        mean = statistics.geometric_mean(found)
        print(f"  {way}: {mean:.3f} in the geometric mean of {len(found)}, from {min(found):.3f} to {max(found):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.interfaces", description=__doc__)
    parser.add_argument("program", type=Path, help="the built `operator-bench`")
    parser.add_argument("rows", nargs="*", default=["untuned"], metavar="ROW", help="a name or a part of one")
    parser.add_argument("--simulate", action="store_true", help="only check Rust's launches, on tiny CPU tensors")
    options = parser.parse_args()
    chosen = [name for name in ROWS if any(part in name for part in options.rows)]
    if not chosen:
        parser.error(f"there is no such row; the rows are {', '.join(ROWS)}")
    if options.simulate:
        os.environ.setdefault("WARPLOOM_DEVICE", "sim:sm90")
    elif not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    setting = Setting(torch.device("cpu" if options.simulate else "cuda"))
    with torch.no_grad():
        for name in chosen:
            print(name, flush=True)
            compare(ROWS[name](setting), setting, options.program.absolute())


if __name__ == "__main__":
    main()
