"""`check` and `trend`."""

import html
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgebean.bundle.reading import Bundle
from edgebean.check.frames import frames_in, printable
from edgebean.check.limits import load_limits
from edgebean.check.result import CheckResult, Outcome, read_result
from edgebean.check.run import Plan, measure
from edgebean.check.trend import Series, trends
from edgebean.check.verdict import judge
from edgebean.data.folders import label_text
from edgebean.device.connection import connect
from edgebean.device.session import TURN_SECONDS
from edgebean.device.transports import LOCAL
from edgebean.errors import EdgebeanError, InputError, closest
from edgebean.places import Place, as_paths
from edgebean.report import ci
from edgebean.report.checks import check_page, trend_page
from edgebean.runtime.files import write_whole

LEAST_FPS, MOST_FPS = 0.2, 1000


def check(
    bundle: Place,
    *,
    frames: Place | None = None,
    camera: str | None = None,
    count: int = 100,
    label: str | None = None,
    device: str = LOCAL,
    target: str | None = None,
    provider: str | None = None,
    aars: Sequence[Place] = (),
    threads: int = 1,
    fps: float | None = None,
    soak_minutes: float = 0,
    baseline: Place | None = None,
    limits: Place | None = None,
    time_limit: float = 20,
    wait: float = TURN_SECONDS,
    save: Place | None = None,
    junit: Place | None = None,
    markdown: Place | None = None,
    report: Place | None = None,
    **limit_options: Any,
) -> CheckResult:
    """Measure a bundle on a device and judge it. `limit_options` override the keys of the `limits` file.

    `time_limit` bounds the sampling against a baseline, and `wait` the wait for another check on the device, or
    for a hot phone to cool. On a phone, `provider` is the only one to try, and `aars` replace the pinned libraries.
    """
    reports = _Reports(device, junit, markdown, report)
    # First, so that a run which is killed cannot leave the last run's pass behind.
    reports.write_unfinished("The check was cut short.")
    try:
        opened = Bundle(bundle)
        labels = opened.manifest.labels
        judged_by = load_limits(limits, limit_options, labels)
        if frames is not None and camera is not None:
            raise InputError("Give --frames or --camera, not both.")
        if fps and not LEAST_FPS <= fps <= MOST_FPS:
            raise InputError(f"--fps must be between {LEAST_FPS} and {MOST_FPS}, or 0 to leave that timing out.")
        if label is not None and (label := label_text(label)) not in labels:
            raise InputError(
                f'The model lacks the class "{label}".{closest(label, labels)} It has {", ".join(labels)}.'
            )
        plan = Plan(
            bundle=opened,
            target=target,
            provider=provider and provider.lower(),
            threads=threads,
            frames=None if frames is None else frames_in(Path(frames), labels, label),
            camera=camera,
            count=count,
            label=label,
            fps=fps,
            soak_minutes=soak_minutes,
            baseline=None if baseline is None else _open_baseline(Path(baseline)),
            baseline_name=printable(Path(baseline or "")),
            tolerance=judged_by.tolerance,
            time_limit=time_limit,
        )
        with connect(device, aars) as session:
            session.take_turn(wait)
            result = judge(measure(session, plan), judged_by, labels)
    except EdgebeanError as error:
        reports.write_unfinished(str(error))
        raise
    reports.write(result)
    if save is not None:
        _save(result, Path(save), baseline)
    return result


def trend(results: Place | Sequence[Place], *, tolerance: float = 0.05, report: Place | None = None) -> list[Series]:
    """Latency over stored results, given as files or as folders of them."""
    places = as_paths(results)
    files = [file for place in places for file in (sorted(place.glob("*.json")) if place.is_dir() else [place])]
    if not files:
        raise InputError("There are no stored results there. Store some with `edgebean check --save FOLDER`.")
    series = trends(map(read_result, files), tolerance)
    if report is not None:
        write_whole(Path(report), trend_page(series, tolerance).encode())
    return series


def _open_baseline(path: Path) -> Bundle | CheckResult:
    if not path.exists():
        raise InputError(f"The baseline {path} does not exist. Give an earlier bundle, or a result stored by --save.")
    return Bundle(path) if path.is_dir() else read_result(path)


def _save(result: CheckResult, place: Path, baseline: Place | None) -> None:
    if place.suffix != ".json":
        place = place / f"{result.time:%Y%m%dT%H%M%S.%fZ}-{result.device.unit}.json"
    elif baseline is not None and place.resolve() == Path(baseline).resolve() and result.verdict != "pass":
        # In the baseline's place, a regression would pass on the next try.
        place = place.with_suffix(f".{result.verdict}.json")
    write_whole(place, result.model_dump_json().encode())


class _Reports:
    def __init__(self, device: str, junit: Place | None, markdown: Place | None, page: Place | None) -> None:
        self._device, self._junit, self._markdown, self._page = device, junit, markdown, page

    def write_unfinished(self, cause: str) -> None:
        outcome = Outcome(name="The check ran to its end", status="inconclusive", detail=cause)
        _write(self._junit, ci.junit([outcome], self._device))
        _write(self._markdown, f"## edgebean check: not finished\n\n{ci.escape(cause)}\n".encode())
        _write(self._page, f"<!doctype html><meta charset=utf-8><p>{html.escape(cause)}".encode(errors="replace"))

    def write(self, result: CheckResult) -> None:
        _write(self._junit, ci.junit(result.outcomes, self._device))
        _write(self._markdown, ci.markdown(result).encode())
        if self._page is not None:
            _write(self._page, check_page(result).encode())


def _write(place: Place | None, content: bytes) -> None:
    if place is None:
        return
    path = Path(place)
    if path.exists() and not path.is_file():
        path.write_bytes(content)  # Such as /dev/stdout, which must not be replaced.
    else:
        write_whole(path.resolve(), content)
