"""From a measurement and limits to a verdict. A limit that could not be tested is never a pass."""

from collections.abc import Collection, Iterator

import numpy as np

from edgebean.check.limits import Limits
from edgebean.check.result import GATED_STAGES, STAGES, Agreement, CheckResult, Measurement, Outcome, Verdict
from edgebean.profiles import CPU
from edgebean.statistics import SIGNIFICANCE, paired_loss

# Android's "moderate".
THROTTLED = 2


def judge(run: Measurement, limits: Limits, labels: Collection[str]) -> CheckResult:
    outcomes = [
        _agreement("Reference inputs", run.reference, 1),
        _agreement(
            "Agreement with the host", run.agreement, limits.min_agreement, "min_agreement" in limits.model_fields_set
        ),
        *_accuracy(run, limits, labels),
        _flagged(run, limits.max_flagged),
        *_phone(run),
        *_resources(run, limits),
        *_baseline_latency(run, limits),
        _baseline_accuracy(run, limits),
    ]
    statuses = {outcome.status for outcome in outcomes}
    verdict: Verdict = "fail" if "fail" in statuses else "inconclusive" if "inconclusive" in statuses else "pass"

    def lines(*wanted: str) -> list[str]:
        return [f"{outcome.name}: {outcome.detail}" for outcome in outcomes if outcome.status in wanted]

    return CheckResult(
        **dict(run),
        verdict=verdict,
        reasons=lines("fail") + lines("inconclusive"),
        unchecked=lines("unchecked"),
        outcomes=outcomes,
        limits=limits,
        accuracy=run.score.accuracy if run.score else None,
        latency_ms=run.tight.stages["total"],
        energy_mj=run.tight.energy_mj(),
    )


def _agreement(name: str, agreement: Agreement | None, least: float, demanded: bool = True) -> Outcome:
    if agreement is None:
        return Outcome(name=name, status="inconclusive" if demanded else "unchecked", detail="no frames were given")
    detail = f"{agreement.count - len(agreement.differing)} of {agreement.count} agree (at least {least:.1%})"
    return Outcome(name=name, status="pass" if agreement.share >= least else "fail", detail=detail)


def _share(name: str, value: float | None, least: float | None, absence: str) -> Outcome:
    if value is None:
        return Outcome(name=name, status="unchecked" if least is None else "inconclusive", detail=absence)
    if least is None:
        return Outcome(name=name, status="unchecked", detail=f"{value:.1%}, with no limit")
    return Outcome(name=name, status="pass" if value >= least else "fail", detail=f"{value:.1%} (at least {least:.1%})")


def _amount(name: str, value: float, most: float | None, unit: str) -> Outcome:
    if most is None:
        return Outcome(name=name, status="unchecked", detail=f"{value:.2f} {unit}, with no limit")
    detail = f"{value:.2f} {unit} (at most {most:g})"
    return Outcome(name=name, status="pass" if value <= most else "fail", detail=detail)


def _accuracy(run: Measurement, limits: Limits, labels: Collection[str]) -> Iterator[Outcome]:
    absence = "no labelled frame that the model has not seen"
    yield _share("Accuracy", run.score.accuracy if run.score else None, limits.min_accuracy, absence)
    recalls = {label: row.recall for label, row in run.score.classes.items()} if run.score else {}
    for label, least in (wanted := limits.least_recalls(labels)).items():
        yield _share(f"Recall of {label}", recalls.get(label), least, absence)
    if not wanted:
        yield _share(
            "Lowest recall", min((each for each in recalls.values() if each is not None), default=None), None, absence
        )


def _flagged(run: Measurement, most: float | None) -> Outcome:
    name = "Flagged frames"
    if run.agreement is None or run.flagged is None:
        absence = "the model has no limits to flag by; compress it again" if run.agreement else "no frames were given"
        return Outcome(name=name, status="unchecked" if most is None else "inconclusive", detail=absence)
    share = sum(run.flagged.values()) / run.agreement.count
    detail = ", ".join([f"{share:.1%}", *(f"{count} {reason}" for reason, count in sorted(run.flagged.items()))])
    if most is None:
        return Outcome(name=name, status="unchecked", detail=f"{detail}, with no limit")
    return Outcome(name=name, status="pass" if share <= most else "fail", detail=f"{detail} (at most {most:.1%})")


def _phone(run: Measurement) -> Iterator[Outcome]:
    if accelerated := [trial for trial in run.model.providers if trial.provider != CPU]:
        if working := [trial.provider.upper() for trial in accelerated if trial.agrees]:
            yield Outcome(name="Accelerator", status="pass", detail=f"{' and '.join(working)} ran the whole graph")
        else:
            was_wrong = any(trial.ms is not None for trial in accelerated)
            detail = f"{'; '.join(map(str, accelerated))}. To judge the CPU alone, pass --provider cpu"
            yield Outcome(name="Accelerator", status="fail" if was_wrong else "inconclusive", detail=detail)
    if (run.after.thermal_status or 0) >= THROTTLED:
        detail = "the phone became hot enough to slow itself; let it cool, out of its case and off the charger"
        yield Outcome(name="Thermal state", status="inconclusive", detail=detail)


def _resources(run: Measurement, limits: Limits) -> Iterator[Outcome]:
    given = {"p50": limits.max_p50_ms, "p90": limits.max_p90_ms, "p99": limits.max_p99_ms}
    for name, most in {name: most for name, most in given.items() if most}.items() or [("p50", None)]:
        yield _amount(f"Frame to label, {name}", getattr(run.tight.stages["total"], name), most, "ms")
        if run.soak:
            # The last quarter, once the device is as hot as it will get.
            late = [getattr(window.latency_ms, name) for window in run.soak[-len(run.soak) // 4 :]]
            yield _amount(f"Frame to label after the soak, {name}", float(np.median(late)), most, "ms")
    name = "Frame to label at the camera's pace, p99"
    if run.paced:
        yield _amount(name, run.paced.stages["total"].p99, limits.max_paced_p99_ms, "ms")
    else:
        yield Outcome(name=name, status="inconclusive" if limits.max_paced_p99_ms else "unchecked", detail="not timed")
    yield _amount("Peak memory", run.after.peak_memory_mb, limits.max_memory_mb, "MB")


def _baseline_latency(run: Measurement, limits: Limits) -> Iterator[Outcome]:
    name = "Latency against the baseline"
    if run.comparison is None:
        yield Outcome(name=name, status="unchecked", detail="no baseline was given")
        return
    if run.comparison.mismatch:
        detail = f"it was measured with {run.comparison.mismatch}; store a new one, or give a bundle as the baseline"
        yield Outcome(name=name, status="inconclusive", detail=detail)
        return
    for stage in GATED_STAGES:
        name = f"{STAGES[stage]} against the baseline"
        if ratio := run.comparison.ratios.get(stage):
            status = ratio.verdict(limits.tolerance)
            interval = f"between {ratio.low - 1:+.1%} and {ratio.high - 1:+.1%}"
            detail = f"{ratio.estimate - 1:+.1%}, {interval} (at most {limits.tolerance:+.1%})"
            cure = "; quieten the device or raise --time-limit" if status == "inconclusive" else ""
            yield Outcome(name=name, status=status, detail=detail + cure)
        else:
            yield Outcome(name=name, status="unchecked", detail="its frames had another size")


def _baseline_accuracy(run: Measurement, limits: Limits) -> Outcome:
    name = "Accuracy against the baseline"
    if run.comparison is None:
        return Outcome(name=name, status="unchecked", detail="no baseline was given")
    earlier = run.comparison.correct
    shared = [digest for digest in run.correct if digest in earlier]
    if not shared:
        demanded = "max_accuracy_drop" in limits.model_fields_set
        detail = "the two share no labelled frame that neither has seen"
        return Outcome(name=name, status="inconclusive" if demanded else "unchecked", detail=detail)
    lost, gained, p = paired_loss(*(np.array([side[digest] for digest in shared]) for side in (earlier, run.correct)))
    detail = f"{lost} lost and {gained} gained of {len(shared)} frames (at most {limits.max_accuracy_drop:.1%} net)"
    if (lost - gained) / len(shared) <= limits.max_accuracy_drop:
        return Outcome(name=name, status="pass", detail=detail)
    if p < SIGNIFICANCE:
        return Outcome(name=name, status="fail", detail=f"{detail}, p = {p:.2g}")
    return Outcome(name=name, status="inconclusive", detail=f"{detail}, which may be chance (p = {p:.2g}); add frames")
