"""A bundle's report.html."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from edgebean.bundle.manifest import History, Manifest
from edgebean.evaluate.advice import advise
from edgebean.evaluate.results import WORST, Advice, Calibration, Evaluation, ModelFigures, Ranking, in_levels
from edgebean.metrics import Score
from edgebean.report import findings
from edgebean.report.page import plot, render

MOST_NUMBERED_CLASSES = 12


@dataclass(frozen=True)
class Section:
    """One target's part of the page. The plots are by topic, and then by caption."""

    evaluation: Evaluation
    advice: Advice
    attacked: list[ModelFigures]
    plots: dict[str, dict[str, str]]


def evaluation_page(manifest: Manifest, evaluations: Sequence[Evaluation]) -> str:
    training = {}
    if history := manifest.training:
        training = {"Validation accuracy": _training_accuracy(history), "Loss": _training_loss(history)}
    sections = [_section(evaluation) for evaluation in evaluations]
    return render("evaluation.html", manifest=manifest, sections=sections, training=training, findings=findings)


def _section(evaluation: Evaluation) -> Section:
    models = [evaluation, *evaluation.beside]
    attacked = [model for model in models if model.robust]
    classes = {"Confusion matrix": _confusion(evaluation), "Recall of each class": _recall(models)}
    if curves := {label: row for label, row in evaluation.ranking.items() if row.roc}:
        which = "each class" if len(curves) == len(evaluation.ranking) else f"the {len(curves)} weakest classes"
        classes |= {f"ROC of {which}": _roc(curves), f"Precision and recall of {which}": _precision_recall(curves)}
    plots = {"classes": classes, "attacks": {}, "confidence": {}, "cost": {}}
    if len(evaluation.robust) > len(evaluation.headline):
        plots["attacks"]["Accuracy against ε"] = _attacks(attacked)
    if evaluation.calibration:
        plots["confidence"]["Reliability diagram"] = _reliability(evaluation.calibration)
    if evaluation.host_latency_ms:
        plots["cost"]["Size, and latency on the host"] = _cost(models)
    return Section(evaluation, evaluation.advice or advise(evaluation), attacked, plots)


@plot
def _confusion(axes: Axes, score: Score) -> None:
    counts, labels = np.array(score.confusion), [_short(label) for label in score.classes]
    shares = counts / np.maximum(1, counts.sum(1, keepdims=True))
    axes.imshow(shares, cmap="Greens", vmin=0, vmax=1, interpolation="none")
    axes.set(xlabel="predicted", ylabel="true")
    if len(labels) <= MOST_NUMBERED_CLASSES:
        axes.set_xticks(range(len(labels)), labels, rotation=25, ha="right")
        axes.set_yticks(range(len(labels)), labels)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.6 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour, size=min(11, 70 / len(labels)))


@plot
def _recall(axes: Axes, models: Sequence[ModelFigures]) -> None:
    present = {label: row.recall for label, row in models[0].classes.items() if row.recall is not None}
    weakest = sorted(present, key=present.__getitem__)[:MOST_NUMBERED_CLASSES]
    height = 0.8 / len(models)
    for number, model in enumerate(models):
        places = np.arange(len(weakest)) + (number + 0.5) * height - 0.4
        bars = axes.barh(places, [model.classes[label].recall or 0 for label in weakest], height, label=model.name)
        if number == 0:
            axes.bar_label(bars, fmt="{:.0%}", padding=2, size=9)
    axes.set_yticks(range(len(weakest)), map(_short, weakest))
    axes.invert_yaxis()
    axes.set(xlim=(0, 1.15), xlabel="weakest classes first")
    axes.xaxis.set_major_formatter(PercentFormatter(1))


@plot
def _roc(axes: Axes, curves: dict[str, Ranking]) -> None:
    for label, row in curves.items():
        axes.plot(*np.transpose(row.roc), label=_short(label))
    axes.plot((0, 1), (0, 1), ":", color="grey")
    _in_shares(axes, "false positive rate", "recall")


@plot
def _precision_recall(axes: Axes, curves: dict[str, Ranking]) -> None:
    for label, row in curves.items():
        axes.plot(*np.transpose(row.precision_recall), drawstyle="steps-pre", label=_short(label))
    _in_shares(axes, "recall", "precision")


@plot
def _reliability(axes: Axes, calibration: Calibration) -> None:
    counts, confidence, accuracy = np.array([(row.count, row.confidence, row.accuracy) for row in calibration.bins]).T
    axes.plot((0, 1), (0, 1), ":", color="grey")
    axes.scatter(confidence, accuracy, 15 + 400 * counts / counts.sum(), alpha=0.7)
    _in_shares(axes, "confidence (a larger dot holds more photos)", "accuracy")


@plot
def _attacks(axes: Axes, models: Sequence[ModelFigures]) -> None:
    shipped, *others = models
    lines = [(shipped, WORST, "o-"), *((model, WORST, "s--") for model in others)]
    lines += [(shipped, attack, ":") for attack in shipped.headline if attack != WORST]
    for model, attack, style in lines:
        epsilons, shares = zip(
            *((row.epsilon, row.accuracy) for row in model.robust if row.attack == attack), strict=True
        )
        label = f"{model.name.partition(',')[0]}, worst" if attack == WORST else findings.attack_name(attack)
        axes.plot(epsilons, shares, style, label=label, zorder=3 if attack == WORST else 2)
    axes.set(xscale="log", xlabel="ε", ylabel="accuracy", ylim=(-0.02, 1.02))
    axes.set_xticks(epsilons, map(in_levels, epsilons))
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1))


@plot
def _cost(axes: Axes, models: Sequence[ModelFigures]) -> None:
    for model, marker in zip(models, "osx+^", strict=False):
        axes.plot(model.size_bytes / 1e6, model.host_latency_ms or 0, marker, markersize=11, label=model.name)
    axes.set(
        xlabel="file size, MB",
        ylabel="host latency, ms",
        xlim=(0, 1.2 * max(model.size_bytes for model in models) / 1e6),
        ylim=(0, 1.2 * max(model.host_latency_ms or 0 for model in models)),
    )


@plot
def _training_accuracy(axes: Axes, history: History) -> None:
    _by_epoch(axes, history, {"accuracy": "clean", "pgd_accuracy": "under PGD"})
    axes.set_ylim(0, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


@plot
def _training_loss(axes: Axes, history: History) -> None:
    _by_epoch(axes, history, {"loss": "validation", "pgd_loss": "under PGD", "train_loss": "training"})
    axes.set_ylim(bottom=0)


def _by_epoch(axes: Axes, history: History, labels: dict[str, str]) -> None:
    for key, label in labels.items():
        if points := [(epoch.epoch, value) for epoch in history.epochs if (value := getattr(epoch, key)) is not None]:
            axes.plot(*np.transpose(points), ".-", label=label)
    axes.axvline(history.kept_epoch, color="grey", linestyle=":", label="kept")
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _in_shares(axes: Axes, across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.04), ylim=(-0.02, 1.06))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def _short(label: str) -> str:
    # matplotlib leaves a name that starts with an underscore out of a legend, so a zero-width space goes first.
    return "\u200b" + (label if len(label) <= 18 else f"{label[:7]}…{label[-10:]}")
