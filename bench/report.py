"""Renders the results into the table of docs/performance.md and the chart beside it. Needs no GPU."""

import argparse
import math
from html import escape
from pathlib import Path

from . import results
from .results import Comparison, Row

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
BEGIN, END = "<!-- begin results -->", "<!-- end results -->"
HEADINGS = ["Workload", "ms", "TFLOP/s", "Of the limit", "Error", "Fastest peer", "Its ms", "Speed-up"]
#: Of the many workloads in a row of the sweep.
WORST_SHOWN = 3
LINE_HEIGHT, LABEL_WIDTH, DOUBLING_WIDTH = 20, 500, 70


def table_line(comparison: Comparison) -> str:
    ours, peer = comparison.ours, comparison.best_peer
    rate = f"{comparison.operations / ours.median / 1e9:.0f}" if comparison.operations and not ours.failure else ""
    missing = [f"{other.name} did not run" for other in comparison.peers if other.failure]
    peaks = [f"{own.peak_bytes / 2**20:.0f}" for own in (ours, peer) if own and own.peak_bytes]
    cells = [
        comparison.workload + (f"; peak {' against '.join(peaks)} MiB" if peaks else ""),
        "fails" if ours.failure else f"{ours.median:.3g}",
        rate,
        f"{comparison.share_of_limit:.0%}" if comparison.share_of_limit else "",
        "" if ours.error is None else f"{ours.error:.4f}",
        "; ".join(([peer.name] if peer else []) + missing),
        f"{peer.median:.3g}" if peer else "",
        f"{comparison.speedup:.2f}×" if comparison.speedup else "",
    ]
    return f"| {' | '.join(cells)} |"


def table(rows: dict[str, Row], chart_name: str) -> str:
    lines = [f"![Speed relative to the fastest peer]({chart_name})", ""]
    for machine in dict.fromkeys(row.machine for row in rows.values()):
        lines += [f"On {machine}:", "", f"| {' | '.join(HEADINGS)} |", "|---|--:|--:|--:|--:|---|--:|--:|"]
        for name, row in rows.items():
            if row.machine == machine:
                mean = f"**{row.speedup:.2f}×**" if row.speedup else ""
                shown = row.comparisons
                note = ""
                if name.startswith("untuned") and len(shown) > WORST_SHOWN:
                    note = f", the worst {WORST_SHOWN} of {len(shown)}"
                    shown = sorted(shown, key=lambda comparison: comparison.speedup or 0)[:WORST_SHOWN]
                lines += [f"| **{row.title}** (`{name}`){note} | | | | | | | {mean} |", *map(table_line, shown)]
        lines.append("")
    return "\n".join(lines)


def chart(rows: dict[str, Row]) -> str:
    """One bar for each row, from the line where it would match its peers. The scale is logarithmic."""
    level, shapes, y = LABEL_WIDTH + DOUBLING_WIDTH, [], 0
    for row in rows.values():
        y += LINE_HEIGHT
        length = math.log2(row.speedup or 1) * DOUBLING_WIDTH
        label, colour = f"{row.speedup:.2f}×" if row.speedup else "not measured", "#3b7dd8" if length > 0 else "#d8733b"
        left = level + min(length, 0)
        shapes += [
            f'<text x="8" y="{y}">{escape(row.title.replace("`", ""))}</text>',
            f'<rect x="{left:.1f}" y="{y - 12}" width="{abs(length):.1f}" height="15" fill="{colour}"/>',
            f'<text x="{level + max(length, 0) + 6:.1f}" y="{y}">{label}</text>',
            f'<path d="M{level} {y - 14}v{LINE_HEIGHT}" stroke="#222"/>',
        ]
    size = f'width="{LABEL_WIDTH + 6 * DOUBLING_WIDTH}" height="{y + LINE_HEIGHT}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#222">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *shapes, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=results.DEFAULT_PATH)
    parser.add_argument("--page", type=Path, default=PAGE)
    options = parser.parse_args()
    try:
        rows, text = results.read(options.results), options.page.read_text(encoding="utf-8")
    except OSError as error:
        parser.error(str(error))
    before, _, rest = text.partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        parser.error(f"{options.page} needs the lines {BEGIN} and {END}, between which the table goes")
    picture = options.page.with_suffix(".svg")
    picture.write_text(chart(rows), encoding="utf-8")
    options.page.write_text(f"{before}{BEGIN}\n{table(rows, picture.name)}\n{END}{after}", encoding="utf-8")


if __name__ == "__main__":
    main()
