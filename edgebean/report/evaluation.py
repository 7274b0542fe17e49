"""A bundle's report.html."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from edgebean.bundle.manifest import History, Manifest
from edgebean.evaluate.results import Evaluation, ModelFigures
from edgebean.metrics import Score
from edgebean.report.page import plot, render

MOST_NUMBERED_CLASSES = 12


def evaluation_page(manifest: Manifest) -> str:
    sections = []
    for figures in manifest.figures.values():
        evaluation = Evaluation.model_validate(figures)
        models = [evaluation, *evaluation.beside]
        plots = {
            "Accuracy, clean and under attack": _accuracy(models),
            "Confusion matrix of the shipped file": _confusion(evaluation),
            "Recall of each class": _recall(models),
        }
        if evaluation.host_latency_ms:
            plots["Size, and latency on the host"] = _cost(models)
        sections.append((evaluation, models, plots))
    return render("evaluation.html", manifest=manifest, sections=sections, training=_training(manifest.training))


@plot
def _accuracy(axes: Axes, models: Sequence[ModelFigures]) -> None:
    width = 0.8 / len(models)
    names = ["clean", *(row.attack.upper().replace("WORST", "worst") for row in models[0].robust)]
    for number, model in enumerate(models):
        places = np.arange(len(names)) + (number + 0.5) * width - 0.4
        axes.bar(places, [model.accuracy, *(row.accuracy for row in model.robust)], width, label=model.name)
        axes.vlines(places[0], *model.interval, color="black")
    axes.set_xticks(range(len(names)), names)
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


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
            axes.text(
                column,
                row,
                str(count),
                ha="center",
                va="center",
                color="white" if shares[row, column] > 0.6 else "black",
            )


@plot
def _recall(axes: Axes, models: Sequence[ModelFigures]) -> None:
    present = {label: row.recall for label, row in models[0].classes.items() if row.recall is not None}
    weakest = sorted(present, key=present.__getitem__)[:MOST_NUMBERED_CLASSES]
    height = 0.8 / len(models)
    for number, model in enumerate(models):
        places = np.arange(len(weakest)) + (number + 0.5) * height - 0.4
        axes.barh(places, [model.classes[label].recall or 0 for label in weakest], height, label=model.name)
    axes.set_yticks(range(len(weakest)), map(_short, weakest))
    axes.invert_yaxis()
    axes.set(xlim=(0, 1), xlabel="weakest classes first")
    axes.xaxis.set_major_formatter(PercentFormatter(1))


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
def _training(axes: Axes, history: History) -> None:
    numbers = [epoch.epoch for epoch in history.epochs]
    axes.plot(numbers, [epoch.accuracy for epoch in history.epochs], ".-", label="clean")
    if history.epochs[0].pgd_accuracy is not None:
        axes.plot(numbers, [epoch.pgd_accuracy or 0 for epoch in history.epochs], ".-", label="PGD watch")
    axes.axvline(history.kept_epoch, color="grey", linestyle=":", label="kept")
    axes.set(xlabel="epoch", ylabel="validation accuracy", ylim=(0, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _short(label: str) -> str:
    return label if len(label) <= 22 else f"{label[:9]}…{label[-12:]}"
