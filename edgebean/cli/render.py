"""Results as text for a terminal."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgebean.check.result import CheckResult
    from edgebean.check.trend import Series
    from edgebean.evaluate.results import Evaluation
    from edgebean.workflows.deploying import DeviceReport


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


def fleet(reports: Sequence["DeviceReport"]) -> None:
    rows, notes = [], []
    for report in reports:
        if (status := report.status) is None:
            rows.append([report.device, "FAILED" if report.error else "left as it was", *[""] * 6])
            continue
        health = status.health + (", on trial" if status.on_trial else "")
        model = f"{status.target} {status.precision or ''}"
        counts = (
            f"{sum(status.counts.values())} ({', '.join(f'{label} {count}' for label, count in status.counts.items())})"
        )
        rows.append(
            [
                report.device,
                health,
                status.bundle,
                model,
                status.version,
                f"{status.fps:.1f}",
                str(status.kept_frames),
                counts,
            ]
        )
        notes += [
            f"{report.device}: {note}" for note in (status.error, status.reason) if note not in (None, "deployed")
        ]
        if any(status.dropped.values()):
            notes.append(
                "{}: the disk cap has dropped {records} log records and {frames} frames.".format(
                    report.device, **status.dropped
                )
            )
    table(["device", "health", "bundle", "model", "edgebean", "fps", "kept", "frames"], rows)
    for note in notes:
        print(note)
