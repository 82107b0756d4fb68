"""The JSON file that a run writes and the report reads. Needs nothing but Python."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

DEFAULT_PATH = Path(__file__).with_name("results.json")


@dataclass
class Entry:
    """How one implementation did on one workload."""

    name: str
    #: Relative L2 error against the reference.
    error: float | None = None
    #: One figure for each round.
    milliseconds: list[float] = field(default_factory=list)
    failure: str | None = None
    #: The most memory that a call takes beside its inputs and weights, where it was measured.
    peak_bytes: int | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.milliseconds)


@dataclass
class Comparison:
    workload: str
    operations: float | None
    ours: Entry
    peers: list[Entry]
    #: The time that the card's arithmetic or its memory needs at the least, or 0 where it was not worked out.
    least_milliseconds: float = 0

    @property
    def share_of_limit(self) -> float | None:
        return self.least_milliseconds / self.ours.median if self.least_milliseconds and not self.ours.failure else None

    @property
    def best_peer(self) -> Entry | None:
        return min((peer for peer in self.peers if not peer.failure), key=lambda peer: peer.median, default=None)

    @property
    def speedup(self) -> float | None:
        peer = self.best_peer
        return peer.median / self.ours.median if peer and not self.ours.failure else None


@dataclass
class Row:
    title: str
    machine: str
    comparisons: list[Comparison]

    @property
    def speedup(self) -> float | None:
        """The geometric mean, if every workload has a ratio."""
        ratios = [comparison.speedup for comparison in self.comparisons if comparison.speedup]
        return statistics.geometric_mean(ratios) if ratios and len(ratios) == len(self.comparisons) else None


def read(path: Path) -> dict[str, Row]:
    rows = {}
    for name, row in json.loads(path.read_text(encoding="utf-8-sig")).items():
        comparisons = [
            Comparison(**own | {"ours": Entry(**own["ours"]), "peers": [Entry(**peer) for peer in own["peers"]]})
            for own in row["comparisons"]
        ]
        rows[name] = Row(row["title"], row["machine"], comparisons)
    return rows


def write(path: Path, rows: dict[str, Row]) -> None:
    """Replaces the file in one step, so that a run cut short keeps its finished rows."""
    draft = path.with_name(path.name + ".new")
    draft.write_text(json.dumps({name: asdict(row) for name, row in rows.items()}, indent=1) + "\n", encoding="utf-8")
    draft.replace(path)
