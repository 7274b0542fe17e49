"""A check's figures as rows of text, which the terminal, Markdown and HTML all show."""

from edgebean.check.result import STAGES, CheckResult

LATENCY_HEADER = ("Milliseconds", "p50", "p90", "p99")


def facts(result: CheckResult) -> list[tuple[str, str]]:
    device, model, before, after = result.device, result.model, result.before, result.after
    rows = {
        "Device": f"{result.address}: {device.board or device.name}; {device.cpu}, {device.cores} cores",
        "System": device.system + (f", L4T {device.l4t}" if device.l4t else ""),
        "Power mode": device.power_mode or "not reported",
        "Model": f"{result.bundle}/{model.file}; "
        + "; ".join(f"{name}: {value}" for name, value in model.details.items()),
        "Timed on": "{} x {} frames, ".format(*result.frame_size) + f"{model.threads} thread(s)",
        "Load time": f"{model.load_ms:.0f} ms",
        "Clocks, MHz": _changes(before.clocks_mhz, after.clocks_mhz),
        "Temperatures, °C": _changes(before.temperatures_c, after.temperatures_c),
    }
    if model.engines:
        rows["Engine"] = f"{model.precision.upper()} was kept. " + ". ".join(map(str, model.engines))
    if model.provider:
        rows["Provider"] = f"{model.provider.upper()} was kept. " + "; ".join(map(str, model.providers))
    if after.battery_percent is not None:
        rows["Battery"] = f"{after.battery_percent}%, {'plugged in' if after.plugged_in else 'not plugged in'}"
    if before.thermal_status is not None:
        rows["Thermal status"] = f"{before.thermal_status} to {after.thermal_status}, where 0 is no throttling"
    if result.energy_mj:
        rows["Energy"] = f"{result.energy_mj:.2f} mJ a frame, for the whole board in the tight loop"
    if result.score:
        low, high = result.score.interval
        rows["Right"] = f"{result.score.correct} of {result.score.count} (95% interval {low:.1%} to {high:.1%})"
        if result.repeats:
            rows["Right"] += f"; {result.repeats} more frames repeat a scene, and do not count"
        recalls = ((label, row.recall) for label, row in result.score.classes.items() if row.recall is not None)
        rows["Recall"] = ", ".join(f"{label} {recall:.1%}" for label, recall in recalls)
    if result.soak:
        first, last = result.soak[0], result.soak[-1]
        rows["Soak"] = (
            f"p50 {first.latency_ms.p50:.2f} to {last.latency_ms.p50:.2f} ms over {last.seconds / 60:.1f} minutes; "
            f"°C: {_changes(first.state.temperatures_c, last.state.temperatures_c)}"
        )
    return list(rows.items())


def latency_rows(result: CheckResult) -> list[list[str]]:
    return [
        [f"{title}, {f'at {timing.fps:.3g} fps' if timing.fps else 'tight loop'}"]
        + [f"{value:.3f}" for _, value in timing.stages[stage]]
        for timing in (result.tight, result.paced)
        if timing
        for stage, title in STAGES.items()
    ]


def named_frames(result: CheckResult) -> dict[str, list[str]]:
    """The frames that need a look, under a heading for each kind."""
    differing = [*result.reference.differing, *(result.agreement.differing if result.agreement else ())]
    lists = {
        "Differ from the host": [f"{each.frame}: host {each.host}, device {each.device}" for each in differing],
        "Flagged": [f"{name}: {reason}" for name, reason in result.flagged_frames.items()],
        "Left out of accuracy": [f"{name}: used in {use}" for name, use in result.left_out.items()],
    }
    return {f"{heading} ({len(lines)})": lines for heading, lines in lists.items() if lines}


def _changes(before: dict[str, float], after: dict[str, float]) -> str:
    return (
        ", ".join(f"{name} {before.get(name, now):.0f} to {now:.0f}" for name, now in after.items()) or "not reported"
    )
