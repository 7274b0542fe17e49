"""The commands that work with a device."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from edgebean import api
from edgebean.cli import render
from edgebean.cli.app import BundlePath, Device, Json, app
from edgebean.errors import DeviceError

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}
CAMERA_HELP = (
    "On the device: an index, /dev/videoN, csi:N, an rtsp:// address, a GStreamer pipeline or a video file. "
    "On a phone: an index, or `app` to take photos by hand."
)

Aars = Annotated[
    list[Path] | None, Option("--aar", help="An Android archive, in place of the pinned downloads. May be repeated.")
]


@app.command()
def capture(
    out: Annotated[Path, Option(help="The frames folder. Earlier frames in it stay.")],
    label: Annotated[str | None, Option(help="The class of these frames. Leave it out for unlabelled ones.")] = None,
    device: Device = "local",
    camera: Annotated[str, Option(help=CAMERA_HELP)] = "0",
    count: Annotated[int, Option(help="How many distinct frames to keep.")] = 50,
    interval: Annotated[float, Option(min=0, help="The least time between two frames, in seconds.")] = 0.0,
    patience: Annotated[float, Option(min=0, help="Stop after this many seconds with nothing new.")] = 20.0,
    as_json: Json = False,
) -> None:
    """Take labelled frames with the device's camera."""
    taken = api.capture(
        out, label=label, device=device, camera=camera, count=count, interval=interval, patience=patience
    )
    print(
        json.dumps(asdict(taken), default=str) if as_json else f"Kept {len(taken.frames)} frames from {taken.camera}."
    )


@app.command()
def check(
    bundle: BundlePath,
    frames: Annotated[Path | None, Option(help="A folder (with class folders or not), zip, CSV or video.")] = None,
    camera: Annotated[str | None, Option(help=CAMERA_HELP)] = None,
    count: Annotated[int, Option(min=1, help="How many frames to take from the camera.")] = 100,
    label: Annotated[str | None, Option(help="The class of the frames that have none.")] = None,
    device: Device = "local",
    target: Annotated[str | None, Option(help="Which target to run. The default suits the device.")] = None,
    provider: Annotated[str | None, Option(help="On a phone: qnn, nnapi or cpu. The default is the fastest.")] = None,
    aar: Aars = None,
    threads: Annotated[int, Option(min=1, max=256, help="CPU threads for the model and the preprocessing.")] = 1,
    fps: Annotated[float | None, Option(help="The camera's pace: its own or 30. 0 leaves that timing out.")] = None,
    soak: Annotated[float, Option(min=0, max=1440, metavar="MINUTES", help="Then run flat out for this long.")] = 0,
    baseline: Annotated[Path | None, Option(help="An earlier bundle, or a result stored by --save.")] = None,
    limits: Annotated[Path | None, Option(help="A TOML file of limits. The options below override it.")] = None,
    min_accuracy: Annotated[str | None, Option(metavar="SHARE", help="As 0.9 or 90%.")] = None,
    min_recall: Annotated[str | None, Option(metavar="SHARE", help="For every class.")] = None,
    min_agreement: Annotated[str | None, Option(metavar="SHARE", help="With the host. [default: 99%]")] = None,
    max_flagged: Annotated[str | None, Option(metavar="SHARE", help="Frames that are not to be trusted.")] = None,
    max_p50_ms: Annotated[float | None, Option(help="Frame to label, in a tight loop.")] = None,
    max_p90_ms: Annotated[float | None, Option(help="Frame to label, in a tight loop.")] = None,
    max_p99_ms: Annotated[float | None, Option(help="Frame to label, in a tight loop.")] = None,
    max_paced_p99_ms: Annotated[float | None, Option(help="Frame to label, at the camera's pace.")] = None,
    max_memory_mb: Annotated[float | None, Option(help="The peak of the process on the device.")] = None,
    tolerance: Annotated[str | None, Option(metavar="SHARE", help="Slower than the baseline. [default: 5%]")] = None,
    max_accuracy_drop: Annotated[str | None, Option(metavar="SHARE", help="Below the baseline. [default: 2%]")] = None,
    time_limit: Annotated[float, Option(min=0, help="Seconds to sample against the baseline, at most.")] = 20,
    wait: Annotated[float, Option(min=0, help="Seconds to wait for another check, or for a phone to cool.")] = 900,
    save: Annotated[Path | None, Option(help="Store the result: as a .json file, or in a folder.")] = None,
    junit: Annotated[Path | None, Option(help="Write JUnit XML.")] = None,
    markdown: Annotated[Path | None, Option(help="Write a Markdown summary.")] = None,
    report: Annotated[Path | None, Option("--report", "--html", help="Write an HTML report.")] = None,
    as_json: Json = False,
) -> None:
    """Say whether a bundle is still right and still fast on a device."""
    given = {
        "min_accuracy": min_accuracy,
        "min_recall": min_recall,
        "min_agreement": min_agreement,
        "max_flagged": max_flagged,
        "max_p50_ms": max_p50_ms,
        "max_p90_ms": max_p90_ms,
        "max_p99_ms": max_p99_ms,
        "max_paced_p99_ms": max_paced_p99_ms,
        "max_memory_mb": max_memory_mb,
        "tolerance": tolerance,
        "max_accuracy_drop": max_accuracy_drop,
    }
    result = api.check(
        bundle,
        frames=frames,
        camera=camera,
        count=count,
        label=label,
        device=device,
        target=target,
        provider=provider,
        aars=aar or (),
        threads=threads,
        fps=fps,
        soak_minutes=soak,
        baseline=baseline,
        limits=limits,
        time_limit=time_limit,
        wait=wait,
        save=save,
        junit=junit,
        markdown=markdown,
        report=report,
        **{key: value for key, value in given.items() if value is not None},
    )
    if as_json:
        print(result.model_dump_json())
    else:
        render.check(result)
    raise typer.Exit(EXIT_CODES[result.verdict])


@app.command()
def trend(
    results: Annotated[list[Path], Argument(help="Results stored by `check --save`, or folders of them.")],
    tolerance: Annotated[float, Option(min=0, max=0.99, help="The creep that fails, as a share.")] = 0.05,
    report: Annotated[Path | None, Option("--report", "--html", help="Write an HTML report.")] = None,
    as_json: Json = False,
) -> None:
    """Show latency over stored results, and fail on slow creep."""
    series = api.trend(results, tolerance=tolerance, report=report)
    if as_json:
        print(json.dumps([each.model_dump(mode="json") for each in series]))
    else:
        render.trends(series)
    raise typer.Exit(EXIT_CODES["fail" if any(each.creeping for each in series) else "pass"])


@app.command()
def doctor(
    device: Device = "local",
    install: Annotated[bool, Option("--install", help="Bring missing libraries over from this host.")] = False,
    aar: Aars = None,
    as_json: Json = False,
) -> None:
    """Say what is missing here or on a device."""
    findings = api.doctor(device, install=install, aars=aar or ())
    if as_json:
        print(json.dumps([asdict(finding) for finding in findings]))
    else:
        states = ["ok" if not each.cure else "MISSING" if each.required else "optional" for each in findings]
        rows = (
            (state, each.subject, f"{each.found}. {each.cure or ''}")
            for state, each in zip(states, findings, strict=True)
        )
        render.table(["", "", device], rows)
    if any(finding.cure and finding.required for finding in findings):
        raise typer.Exit(DeviceError.exit_code)
