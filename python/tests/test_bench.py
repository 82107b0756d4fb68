"""The benchmarks, on tiny tensors. Nothing here depends on how long anything takes."""

import json
import re
from xml.etree import ElementTree

import pytest
import torch
from support import ROOT, python

from bench import report, results, sweep
from bench.__main__ import ROWS
from bench.harness import Case, Setting, compare
from bench.results import Comparison, Entry, Row


def test_every_row_runs_and_is_reported(tmp_path):
    output, page = tmp_path / "results.json", tmp_path / "page.md"
    python("-m", "bench", "--simulate", "-o", output, cwd=ROOT)
    rows = results.read(output)
    assert list(rows) == list(ROWS)
    assert all(
        (own.ours.error > 0) != ("mm_int8" in own.workload) and not own.ours.failure and own.ours.milliseconds
        for row in rows.values()
        for own in row.comparisons
    )
    assert rows["gemm-gelu"].comparisons[0].peers[0].error < 0.1

    python("-m", "bench", "fp8", "--simulate", "-o", output, cwd=ROOT)
    rerun = [name for name, row in results.read(output).items() if row != rows[name]]
    assert rerun == ["gemm-fp8", "untuned-fp8"]

    page.write_text(f"before\n{report.BEGIN}\nold\n{report.END}\nafter\n")
    python("-m", "bench.report", output, "--page", page, cwd=ROOT)
    text = page.read_text(encoding="utf-8")
    assert text.startswith("before\n") and text.endswith("after\n") and "\nold\n" not in text
    assert all(f"`{name}`" in text for name in json.loads(output.read_text()))
    bars = ElementTree.parse(page.with_suffix(".svg")).findall("{*}rect")[1:]
    assert len(bars) == len(rows)


def test_rust_makes_the_launches_that_python_does():
    program = ROOT / "target" / "debug" / "operator-bench"
    printed = python("-m", "bench.interfaces", program, "untuned", "bandwidth-large", "--simulate", cwd=ROOT)
    counts = re.findall(r"(\d+) calls launch the same", printed)
    assert len(counts) == len(sweep.ROWS) + 1 and "0" not in counts


@pytest.mark.parametrize(("value", "failure"), [(1.1, "the error is 0.1"), (torch.nan, "not finite")])
def test_a_wrong_result_is_not_timed_and_a_failing_peer_stops_nothing(value, failure):
    peers = {"absent": lambda: __import__("no_such_peer"), "sound": lambda: torch.ones(4)}
    case = Case("ones", lambda: torch.full((4,), value), peers, torch.ones(4).double(), lambda y: y, error_limit=0.01)
    outcome = compare(case, Setting(torch.device("cpu")))
    assert failure in outcome.ours.failure and not outcome.ours.milliseconds and outcome.speedup is None
    assert "no_such_peer" in outcome.peers[0].failure and outcome.best_peer.name == "sound"


def test_ratios_are_against_the_fastest_peer():
    peers = [Entry("slow", 0, [9.0]), Entry("fast", 0, [4.0, 1.0, 5.0]), Entry("broken", failure="no")]
    first, second = (Comparison("shape", 1e12, Entry("ours", 0.002, [time]), peers, 0.4) for time in (2.0, 0.5))
    text = report.table({"row": Row("Title", "a GPU", [first, second])}, "chart.svg")
    assert "| shape | 2 | 500 | 20% | 0.0020 | fast; broken did not run | 4 | 2.00× |" in text
    assert "**4.00×**" in text
    swept = report.table({"untuned": Row("Title", "a GPU", [second] * 5 + [first])}, "chart.svg")
    assert "the worst 3 of 6" in swept and swept.count("| shape |") == 3 and "2.00×" in swept
