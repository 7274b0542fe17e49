"""Results as text for a terminal."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgebean.check.result import CheckResult
    from edgebean.check.trend import Series
    from edgebean.evaluate.results import Evaluation


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def evaluations(results: Iterable["Evaluation"], bundle: Path) -> None:
    from edgebean.report import findings

    for result in results:
        print(f"\n{result.target}: {result.count} {result.photos}{'; SYNTHETIC leaves' if result.synthetic else ''}")
        for header, rows in (findings.models(result), findings.attacks([result])):
            if rows:
                table(header, rows)
                print()
        for name, value, detail in findings.headlines(result)[1:]:
            print(f"{name}: {value} ({detail})")
        for note in result.sampled:
            print(note)
        if result.advice:
            print(f"\n{result.advice.answer.upper()}")
            for reason in result.advice.why:
                print(f"{'FAIL:' if reason in result.reasons else '-'} {reason}")
    print(f"\nReport: {bundle / 'report.html'}")


def check(result: "CheckResult") -> None:
    from edgebean.errors import listing
    from edgebean.report import summary

    for name, value in summary.facts(result):
        print(f"{name}: {value}")
    print()
    table(summary.LATENCY_HEADER, summary.latency_rows(result))
    for heading, lines in summary.named_frames(result).items():
        print(f"\n{heading}:\n{listing(lines, 10)}")
    print()
    table(["result", "check", "detail"], ((each.status, each.name, each.detail) for each in result.outcomes))
    print(f"\n{result.verdict.upper()}")


def trends(series: Iterable["Series"]) -> None:
    for each in series:
        print(each.conditions)
        rows = ((f"{run.time:%Y-%m-%d %H:%M}", run.bundle, run.verdict, f"{run.p50_ms:.3f}") for run in each.points)
        table(["time, UTC", "bundle", "verdict", "p50, ms"], rows)
        print(f"{each.summary}\n")
