"""edgebean beside its peers: the same photos, one run, timed in turn.

python -m benchmarks.peers DATA BUNDLE... [--plot FILE.svg]

The first run trains the peers, for most of an hour. Later ones take under three.
"""

import sys
from collections import defaultdict
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import typer

from benchmarks.peer_graphs import MOBILENET_V1, Peer, all_peers
from benchmarks.peer_plot import save_plot
from benchmarks.peer_runtimes import OPENVINO, ORT, Runnable
from benchmarks.peer_training import SIZE, load_split
from edgebean import api, cache
from edgebean.bundle.manifest import FLOAT, graph_file
from edgebean.bundle.reading import Bundle
from edgebean.data.folders import scan
from edgebean.data.pixels import PixelCache
from edgebean.evaluate.latency import interleaved_ms
from edgebean.runtime.machine import cpu_name
from edgebean.statistics import median_interval, wilson_interval
from edgebean.train.network import recipe_of

THREADS = (1, 2)
SPLITS = ("val", "test")
POINT = 0.01


@dataclass(eq=False)
class Row:
    peer: Peer
    ours: bool
    batch: np.ndarray
    # Right answers and photos, for each split. An untrained model has none.
    scores: list[tuple[float, int]]
    times: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.peer.family} at {self.peer.size}, {self.peer.precision}, {self.peer.model.runtime}"

    @property
    def accuracy(self) -> float:
        right, photos = np.sum(self.scores, axis=0)
        return right / photos

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(*np.sum(self.scores, axis=0))

    def ms(self, threads: int) -> float:
        return float(np.median(self.times[threads]))


def main(
    data: Path,
    bundles: list[Path] | None = typer.Argument(None),  # noqa: B008
    plot: Path | None = None,
    rounds: int = typer.Option(24, min=6),
) -> None:
    """DATA has train, val and test. With no BUNDLE, one is built. Seeds of one recipe are averaged."""
    if not bundles:
        bundles = [cache.folder("benchmark") / "default"]
        api.build(data, bundles[0])
    ours = [_our_rows(group, data) for group in _by_recipe(bundles)]
    with redirect_stdout(sys.stderr):
        peers = [_peer_row(peer, data) for peer in all_peers(data)]
    rows = [row for group in ours for row in group] + peers
    runs = {(row, threads): partial(row.peer.model.load(threads), row.batch) for row in rows for threads in THREADS}
    for (row, threads), times in interleaved_ms(runs, rounds).items():
        row.times[threads] = times

    print(f"{cpu_name()}; batch 1; medians of {rounds} rounds\n")
    _print_table(rows)
    for shipped, *other_forms in ours:
        _print_ratios(shipped, {**rivals(shipped, peers), "Itself": other_forms[0], "Its float file": other_forms[1]})
    if plot:
        save_plot(rows, plot)


def rivals(ours: Row, peers: list[Row]) -> dict[str, Row]:
    """A peer is within a point if it is at most a point less accurate, over val and test together."""

    def fastest(rows) -> Row:
        return min(rows, key=lambda row: row.ms(1))

    def fastest_near(rows) -> Row:
        trained = [row for row in rows if row.scores]
        bar = min(ours.accuracy - POINT, max(row.accuracy for row in trained))
        return fastest(row for row in trained if row.accuracy >= bar)

    at_full_size = [row for row in peers if row.peer.size == SIZE]
    return {
        f"Fastest within a point, at {SIZE}": fastest_near(at_full_size),
        "Fastest within a point, at any size": fastest_near(peers),
        "MobileNetV1 in float": fastest(row for row in peers if row.peer.family == MOBILENET_V1),
        f"MobileNetV2 at {SIZE} in INT8": fastest(
            row for row in at_full_size if (row.peer.family, row.peer.precision) == ("MobileNetV2", "INT8")
        ),
    }


def _by_recipe(paths: list[Path]) -> list[list[Bundle]]:
    groups = defaultdict(list)
    for bundle in map(Bundle, paths):
        groups[recipe_of(bundle).model_copy(update={"seed": 0}), repr(bundle.manifest.imported)].append(bundle)
    return list(groups.values())


def _our_rows(bundles: list[Bundle], data: Path) -> list[Row]:
    """The shipped file, its plain Q/DQ graph on OpenVINO, and the float one."""
    manifest = bundles[0].manifest
    pixels = PixelCache(manifest.preprocessing.size, manifest.preprocessing.crop)
    splits = [
        (pixels.inputs(photos), np.array([manifest.labels.index(photo.label) for photo in photos]))
        for photos in (pixels.add(scan(data / split).photos) for split in SPLITS)
    ]
    family = f"edgebean {bundles[0].path.name}" + f" ({len(bundles)} seeds)" * (len(bundles) > 1)
    shipped, rows = bundles[0].target("cpu").graphs[0].file, []
    for precision, file, runtime in [
        ("INT8", shipped, ORT),
        ("INT8", graph_file("cpu"), OPENVINO),
        ("float", graph_file(FLOAT), ORT),
    ]:
        models = [Runnable(bundle.path / file, runtime) for bundle in bundles]
        scores = [(np.mean([model.correct(*split) for model in models]), len(split[1])) for split in splits]
        rows.append(Row(Peer(family, pixels.size, precision, models[0]), True, splits[0][0][:1], scores))
    return rows


def _peer_row(peer: Peer, data: Path) -> Row:
    splits = [[part.numpy() for part in load_split(data / split, size=peer.size)] for split in SPLITS]
    scores = [(peer.model.correct(*split), len(split[1])) for split in splits if peer.trained]
    return Row(peer, False, splits[0][0][:1].copy(), scores)


def _print_table(rows: list[Row]) -> None:
    counts = " | ".join(f"`{split}`, of {photos}" for split, (_, photos) in zip(SPLITS, rows[0].scores, strict=True))
    print(f"| Model | Input | Numbers | Runtime | {counts} | MB | 1 thread, ms | 2 threads, ms |")
    print("|---|--:|---|---|--:|--:|--:|--:|--:|")
    for row in rows:
        peer = row.peer
        right = [f"{count:.4g}" for count, _ in row.scores] or ["", ""]
        size = sum(file.stat().st_size for file in peer.model.files) / 1e6
        cells = [
            peer.family + ", untrained" * (not peer.trained),
            peer.size,
            peer.precision,
            peer.model.runtime,
            *right,
        ]
        print(
            "|", " | ".join(map(str, [*cells, f"{size:.2f}", *(f"{row.ms(threads):.2f}" for threads in THREADS)])), "|"
        )


def _print_ratios(ours: Row, others: dict[str, Row]) -> None:
    print(f"\nHow many times as fast {ours.name} ({ours.accuracy:.1%}) is, with 95% intervals:\n")
    print("| Against | Model | `val` and `test` | 1 thread | 2 threads |\n|---|---|--:|--:|--:|")
    for rule, row in others.items():
        ratios = [row.times[threads] / ours.times[threads] for threads in THREADS]
        cells = ["{:.2f} ({:.2f} to {:.2f})".format(np.median(each), *median_interval(each, 0.025)) for each in ratios]
        print(f"| {rule} | {row.name} | {f'{row.accuracy:.1%}' if row.scores else ''} | {' | '.join(cells)} |")


if __name__ == "__main__":
    typer.run(main)
