"""Renders the results into the table of docs/performance.md and the chart beside it. Needs no GPU."""

import argparse
from html import escape
from pathlib import Path

from . import results
from .results import Comparison, Row

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
BEGIN, END = "<!-- begin results -->", "<!-- end results -->"
LINE_HEIGHT, LABEL_WIDTH, BAR_WIDTH = 20, 330, 330


def table_line(comparison: Comparison) -> str:
    ours, peer = comparison.ours, comparison.best_peer
    rate = f"{comparison.operations / ours.median / 1e9:.0f}" if comparison.operations and not ours.failure else ""
    missing = [f"{other.name} did not run" for other in comparison.peers if other.failure]
    peaks = [f"{own.peak_bytes / 2**20:.0f}" for own in (ours, peer) if own and own.peak_bytes]
    cells = [
        comparison.workload + (f"; peak {' against '.join(peaks)} MiB" if peaks else ""),
        "fails" if ours.failure else f"{ours.median:.3g}",
        rate,
        "" if ours.error is None else f"{ours.error:.4f}",
        "; ".join(([peer.name] if peer else []) + missing),
        f"{peer.median:.3g}" if peer else "",
        f"{comparison.speedup:.2f}×" if comparison.speedup else "",
    ]
    return f"| {' | '.join(cells)} |"


def table(rows: dict[str, Row], chart_name: str) -> str:
    lines = [f"![Speed relative to the fastest peer]({chart_name})", ""]
    for machine in dict.fromkeys(row.machine for row in rows.values()):
        lines += [f"On {machine}:", "", "| Workload | ms | TFLOP/s | Error | Fastest peer | Its ms | Speed-up |"]
        lines.append("|---|--:|--:|--:|---|--:|--:|")
        for name, row in rows.items():
            if row.machine == machine:
                mean = f"**{row.speedup:.2f}×**" if row.speedup else ""
                lines += [f"| **{row.title}** (`{name}`) | | | | | | {mean} |", *map(table_line, row.comparisons)]
        lines.append("")
    return "\n".join(lines)


def chart(rows: dict[str, Row]) -> str:
    """One bar for each workload, and a line where it would match its peer."""
    unit = BAR_WIDTH / max([1.0, *(own.speedup or 0 for row in rows.values() for own in row.comparisons)])
    shapes, y = [], 0
    for row in rows.values():
        y += LINE_HEIGHT + 8
        shapes.append(f'<text x="8" y="{y}" font-weight="bold">{escape(row.title)}</text>')
        for comparison in row.comparisons:
            y += LINE_HEIGHT
            ratio, peer = comparison.speedup or 0, comparison.best_peer
            label = f"{ratio:.2f}× {peer.name}" if ratio and peer else "not measured"
            shapes += [
                f'<text x="20" y="{y}">{escape(comparison.workload.replace("`", ""))}</text>',
                f'<rect x="{LABEL_WIDTH}" y="{y - 12}" width="{ratio * unit:.1f}" height="15" fill="#3b7dd8"/>',
                f'<text x="{LABEL_WIDTH + max(ratio, 1) * unit + 6:.1f}" y="{y}">{escape(label)}</text>',
                f'<path d="M{LABEL_WIDTH + unit:.1f} {y - 14}v{LINE_HEIGHT}" stroke="#222"/>',
            ]
    size = f'width="{LABEL_WIDTH + BAR_WIDTH + 180}" height="{y + LINE_HEIGHT}"'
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
