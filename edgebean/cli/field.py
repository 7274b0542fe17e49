"""The commands for boards in the field."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Option

from edgebean import api
from edgebean.cli import render
from edgebean.cli.app import BundlePath, Json, app
from edgebean.cli.devices import CAMERA_HELP
from edgebean.errors import InputError, QualityError

if TYPE_CHECKING:
    from edgebean.workflows.deploying import DeviceReport, Status

COLUMNS = ("device", "health", "bundle", "model", "edgebean", "fps", "kept", "frames", "flagged")

Devices = Annotated[list[str] | None, Option("--device", help="ssh://[user@]host[:port], or local. May be repeated.")]
Hosts = Annotated[Path | None, Option(help="A file with one device on each line.")]


@app.command()
def deploy(
    bundle: BundlePath,
    device: Devices = None,
    hosts: Hosts = None,
    target: Annotated[str | None, Option(help="Which target to run. The default suits each board.")] = None,
    camera: Annotated[str, Option(help=CAMERA_HELP)] = "0",
    fps: Annotated[float | None, Option(min=0.001, help="Classify at most this many frames a second.")] = None,
    disk_cap_mb: Annotated[float, Option(min=1, help="For the log and the kept frames together.")] = 1000,
    trial: Annotated[float, Option(min=0, help="Seconds in which an unhealthy bundle is taken back.")] = 180,
    watch: Annotated[float, Option(min=0, help="Seconds to see each board run before it counts as done.")] = 10,
    package: Annotated[Path | None, Option(help="Write an installer for a USB stick, in place of deploying.")] = None,
    as_json: Json = False,
) -> None:
    """Install a bundle as a service that classifies the board's camera."""
    service = api.Service(camera, fps, disk_cap_mb, trial)
    if package is None:
        _finish(
            api.deploy(bundle, _named(device, hosts), hosts=hosts, target=target, service=service, watch_seconds=watch),
            as_json,
        )
    if device or hosts:
        raise InputError("--package writes a file and reaches no board. Leave out --device and --hosts.")
    api.package(bundle, package, target=target, service=service)
    print(json.dumps({"package": str(package)}) if as_json else f"On the board, run: python3 {package.name}")


@app.command()
def status(
    device: Devices = None,
    hosts: Hosts = None,
    pull: Annotated[Path | None, Option(metavar="DIR", help="Copy the log and the kept frames here.")] = None,
    as_json: Json = False,
) -> None:
    """Show what each board runs, and how it is doing."""
    _finish(api.status(_named(device, hosts), hosts=hosts, pull=pull), as_json)


@app.command()
def rollback(device: Devices = None, hosts: Hosts = None, as_json: Json = False) -> None:
    """Go back one bundle."""
    _finish(api.rollback(_named(device, hosts), hosts=hosts), as_json)


def _named(devices: list[str] | None, hosts: Path | None) -> list[str]:
    return devices or ([] if hosts else ["local"])


def _finish(reports: Sequence["DeviceReport"], as_json: bool) -> NoReturn:
    for report in reports:
        if report.error:
            print(report.error, file=sys.stderr)
    if as_json:
        print(json.dumps([report.model_dump() for report in reports]))
    else:
        _show(reports)
    unwell = any(report.status and not report.status.is_healthy for report in reports)
    raise typer.Exit(max(report.exit_code for report in reports) or (QualityError.exit_code if unwell else 0))


def _show(reports: Sequence["DeviceReport"]) -> None:
    render.table(COLUMNS, map(_row, reports))
    for report in reports:
        for note in _notes(report.status) if report.status else ():
            print(f"{report.device}: {note}")


def _row(report: "DeviceReport") -> list[object]:
    if (status := report.status) is None:
        return [report.device, "FAILED" if report.error else "left as it was", *[""] * (len(COLUMNS) - 2)]
    health = status.health + (", on trial" if status.on_trial else "")
    release = status.bundle, f"{status.target} {status.precision or ''}", status.version
    tallies = _tally(status.counts), _tally(status.flagged)
    return [report.device, health, *release, f"{status.fps:.1f}", status.kept_frames, *tallies]


def _tally(counts: Mapping[str, int]) -> str:
    parts = ", ".join(f"{name} {count}" for name, count in counts.items())
    return f"{sum(counts.values())} ({parts})" if counts else "0"


def _notes(status: "Status") -> Iterator[str]:
    yield from (note for note in (status.error, status.reason) if note and note != "deployed")
    if any(status.dropped.values()):
        yield "the disk cap has dropped {records} log records and {frames} frames.".format(**status.dropped)
