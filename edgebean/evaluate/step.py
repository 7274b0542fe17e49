"""The `evaluate` step: a target's file beside the float and the calibration-only model."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np

from edgebean.bundle.manifest import FLOAT, calibrated, graph_file
from edgebean.bundle.reading import Bundle, host_runner
from edgebean.compile import cpu
from edgebean.compress.quantize import load_model
from edgebean.data.dataset import Dataset
from edgebean.data.folders import Photo
from edgebean.evaluate.gate import reasons_against
from edgebean.evaluate.latency import interleaved_ms
from edgebean.evaluate.results import Evaluation, ModelFigures
from edgebean.evaluate.robustness import craft, robustness
from edgebean.metrics import score
from edgebean.runtime.machine import cpu_name
from edgebean.runtime.ort_runner import OrtRunner

log = logging.getLogger(__name__)

ATTACKED_PHOTOS = 256
LATENCY_ROUNDS = 15


class Evaluator:
    """Scores a bundle's targets on one set of photos. They share the attack on the float model."""

    def __init__(
        self, bundle: Bundle, dataset: Dataset, photos: Sequence[Photo], description: str, epsilon: float
    ) -> None:
        self._bundle, self._dataset, self._description, self._epsilon = bundle, dataset, description, epsilon
        # In the order of their hashes, the first ones are a random sample.
        self._photos = sorted(photos, key=lambda photo: photo.digest)
        self._truth = dataset.classes_of(self._photos)
        self._attacked = dataset.pixels.inputs(self._photos[:ATTACKED_PHOTOS]), self._truth[:ATTACKED_PHOTOS]
        self._crafted: dict[str, dict[str, np.ndarray]] = {}

    def evaluate(self, target: str, also_judged_on: Sequence[Photo] = ()) -> Evaluation:
        """`also_judged_on` are more photos for the comparison with float, which one small split can barely make."""
        manifest, graphs = self._bundle.manifest, self._bundle.target(target).graphs
        log.info("%s: evaluating on %d photos", target, len(self._photos))
        rows = [(graph.precision.upper(), graph.file, graph.model) for graph in graphs]
        rows.append(("Float", graph_file(FLOAT), FLOAT))
        if graph_file(untuned := calibrated(graphs[0].model)) in manifest.files:
            rows.append(("INT8, calibration only", graph_file(untuned), untuned))
        runners = {file: self._runner(file, model) for _, file, model in rows}
        timed = {file: partial(runner.run, self._attacked[0][0]) for file, runner in runners.items()}
        # Another backend's graph is only imitated here, so its time would mean nothing.
        on_cpu = self._bundle.target(target).profile["backend"] == "onnxruntime"
        latency = interleaved_ms(timed, LATENCY_ROUNDS) if on_cpu else {}

        judged = [*self._photos, *also_judged_on]
        predicted = {
            file: runner.run_each(map(self._dataset.pixels.input, judged)).argmax(1) for file, runner in runners.items()
        }
        shipped, *beside = (
            ModelFigures(
                **dict(score(manifest.labels, self._truth, predicted[file][: len(self._truth)])),
                name=name,
                file=file,
                sha256=manifest.files[file],
                size_bytes=len(self._bundle.read(file)),
                robust=robustness(
                    runners[file], *self._attacked, [*map(self._attacks_on, {FLOAT, model})], self._epsilon
                ),
                host_latency_ms=np.median(latency[file]) if file in latency else None,
            )
            for name, file, model in rows
        )
        compare = partial(
            reasons_against,
            labels=manifest.labels,
            truth=self._dataset.classes_of(judged),
            by_float=predicted[graph_file(FLOAT)],
        )
        reasons = [reason for graph in graphs for reason in compare(graph.file, by_file=predicted[graph.file])]
        return Evaluation(
            **dict(shipped),
            target=target,
            verdict="fail" if reasons else "pass",
            reasons=reasons,
            photos=self._description,
            synthetic=self._dataset.synthetic or bool(manifest.data and manifest.data.synthetic),
            host=cpu_name(),
            beside=beside,
        )

    def _runner(self, file: str, model: str) -> OrtRunner:
        graph = self._bundle.read(file)
        # Calibration alone is scored as it would have shipped.
        return host_runner(cpu.lower(graph) if model == calibrated("cpu") else graph, model)

    def _attacks_on(self, model: str) -> dict[str, np.ndarray]:
        if model not in self._crafted:
            self._crafted[model] = craft(load_model(self._bundle, model), *self._attacked, self._epsilon)
        return self._crafted[model]
