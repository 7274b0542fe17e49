"""The `evaluate` step: a target's file beside the float and the calibration-only model."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from edgebean.bundle.manifest import FLOAT, Graph, calibrated, graph_file
from edgebean.bundle.reading import Bundle
from edgebean.data.dataset import Dataset
from edgebean.data.folders import Photo
from edgebean.data.parallel import map_in_order
from edgebean.evaluate import confidence
from edgebean.evaluate.advice import advise
from edgebean.evaluate.effort import DEEP, effort_for, weight_of
from edgebean.evaluate.examples import examples
from edgebean.evaluate.field import field_figures
from edgebean.evaluate.gate import reasons_against
from edgebean.evaluate.latency import interleaved_ms
from edgebean.evaluate.results import Evaluation, FieldFigures, ModelFigures, Rejection
from edgebean.evaluate.robustness import EPSILONS, Outcome, Siege
from edgebean.evaluate.subject import Subject
from edgebean.metrics import score
from edgebean.progress import track
from edgebean.runtime.machine import cpu_name
from edgebean.runtime.trust import UNRELATED, probabilities_of

log = logging.getLogger(__name__)


class Evaluator:
    """Scores a bundle's targets on one set of photos. A file that several targets have is measured once."""

    def __init__(
        self,
        bundle: Bundle,
        dataset: Dataset,
        photos: Sequence[Photo],
        description: str,
        epsilon: float | None = None,
        *,
        unrelated: Sequence[Photo] | None = None,
        thorough: bool = False,
        sample: int | None = None,
    ) -> None:
        """`unrelated` photos count towards the reject answer only. If not given, they are taken out of `photos`."""
        if unrelated is None:
            unrelated = [photo for photo in photos if photo.label == UNRELATED]
            photos = [photo for photo in photos if photo.label != UNRELATED]
        self._bundle, self._dataset, self._description, self._thorough = bundle, dataset, description, thorough
        self._epsilons = EPSILONS if epsilon is None else [epsilon]
        # In the order of their hashes, the first ones are a random sample.
        self._photos, self._unrelated = sorted(photos, key=lambda photo: photo.digest), unrelated
        self._truth = dataset.classes_of(self._photos)
        self._probe = dataset.pixels.input(self._photos[0])
        self._effort = effort_for(weight_of(bundle.read(graph_file(FLOAT)), self._probe), thorough, sample)
        self._float = Subject(bundle, graph_file(FLOAT), FLOAT)
        # Each by the hash of the file.
        self._answers: dict[str, dict[Photo, tuple[np.ndarray, str | None]]] = {}
        self._attacks: dict[str, Outcome] = {}
        self._field: dict[str, FieldFigures] = {}

    def evaluate(self, target: str, also_judged_on: Sequence[Photo] = ()) -> Evaluation:
        """`also_judged_on` are more photos for the comparison with float, which one small split can barely make."""
        log.info("%s: evaluating on %d photos", target, len(self._photos))
        manifest, graphs = self._bundle.manifest, self._bundle.target(target).graphs
        files = {_name_of(graph): Subject(self._bundle, graph.file, graph.model) for graph in graphs}
        subjects, shipped = {**files, "Float": self._float}, next(iter(files.values()))
        if graph_file(untuned := calibrated(shipped.model)) in manifest.files:
            subjects["INT8, calibration only"] = Subject(self._bundle, graph_file(untuned), untuned)
        latency = self._latency(target, subjects)
        self._stress([self._float, shipped])
        figures, *beside = (self._figures(name, subject, latency.get(name)) for name, subject in subjects.items())
        reasons = [reason for subject in files.values() for reason in self._against(subject, also_judged_on)]

        logits = self._logits(shipped, self._photos)
        probabilities = probabilities_of(logits, shipped.trust)
        evaluation = Evaluation(
            **dict(figures),
            target=target,
            verdict="fail" if reasons else "pass",
            reasons=reasons,
            photos=self._description,
            sampled=list(self._sampling()),
            synthetic=self._dataset.synthetic or bool(manifest.data and manifest.data.synthetic),
            host=cpu_name(),
            calibration=confidence.calibration(logits, self._truth, shipped.trust["temperature"]),
            ranking=confidence.ranking(manifest.labels, probabilities, self._truth),
            rejection=self._rejection(shipped),
            examples=examples(shipped, self._dataset, self._photos, probabilities, self._effort.examples),
            beside=beside,
        )
        evaluation.advice = advise(evaluation)
        return evaluation

    def _figures(self, name: str, subject: Subject, latency_ms: float | None) -> ModelFigures:
        attacks = self._attacks.get(subject.sha256, Outcome([], [], []))
        return ModelFigures(
            **dict(score(self._dataset.labels, self._truth, self._logits(subject, self._photos).argmax(1))),
            name=name,
            file=subject.file,
            sha256=subject.sha256,
            size_bytes=subject.size_bytes,
            robust=attacks.rows,
            masked_gradients=attacks.masked_gradients,
            field=self._field.get(subject.sha256),
            host_latency_ms=latency_ms,
        )

    def _stress(self, subjects: Sequence[Subject]) -> None:
        """Attack and corrupt those that have not been yet. Float comes first: its attack is tried on the others."""
        effort, pixels = self._effort, self._dataset.pixels
        for subject in subjects:
            if (photos := self._photos[: effort.attacked]) and subject.sha256 not in self._attacks:
                siege = Siege(subject, pixels.inputs(photos), self._truth[: len(photos)], self._epsilons, effort.batch)
                self._attacks[subject.sha256] = siege.run(effort.attacks, self._attacks.get(self._float.sha256))
        new = [subject for subject in subjects if subject.sha256 not in self._field]
        if (photos := self._photos[: effort.corrupted]) and new:
            rows = field_figures(new, self._bundle.manifest, photos, pixels.inputs(photos), self._truth[: len(photos)])
            self._field.update(zip((subject.sha256 for subject in new), rows, strict=True))

    def _latency(self, target: str, subjects: dict[str, Subject]) -> dict[str, float]:
        # Another backend's graph is only imitated here, so its time would mean nothing.
        if self._bundle.target(target).profile["backend"] != "onnxruntime":
            return {}
        runs = {name: partial(subject.run, self._probe) for name, subject in subjects.items()}
        return {name: float(np.median(ms)) for name, ms in interleaved_ms(runs, self._effort.latency_rounds).items()}

    def _against(self, subject: Subject, also_judged_on: Sequence[Photo]) -> list[str]:
        labels = self._dataset.labels
        photos = [*self._photos, *(photo for photo in self._unrelated if photo.label in labels), *also_judged_on]
        by_float, by_file = (self._logits(each, photos).argmax(1) for each in (self._float, subject))
        return reasons_against(subject.file, labels, self._dataset.classes_of(photos), by_float, by_file)

    def _rejection(self, subject: Subject) -> Rejection:
        reject_label = subject.trust["reject_label"]
        leaves = [photo for photo in self._photos if photo.label != reject_label]
        unrelated = [*self._unrelated, *(photo for photo in self._photos if photo.label == reject_label)]
        answers = self._answers_to(subject, leaves)
        right = [
            logits.argmax() == true_class
            for (logits, flag), true_class in zip(answers, self._dataset.classes_of(leaves), strict=True)
            if not flag
        ]
        return Rejection(
            fitted=subject.model in self._bundle.manifest.trust,
            reject_label=reject_label,
            leaves=confidence.flagged([flag for _, flag in answers]),
            unrelated=confidence.flagged([flag for _, flag in self._answers_to(subject, unrelated)]),
            accuracy_when_trusted=np.mean(right) if right else None,
        )

    def _sampling(self) -> Iterator[str]:
        count, taken = len(self._photos), {"attacks": self._effort.attacked, "corruptions": self._effort.corrupted}
        if some := " and ".join(f"the {what} took {number}" for what, number in taken.items() if 0 < number < count):
            option = "--sample N" if self._thorough else "--thorough"
            yield f"Of the {count} photos, {some}, at random. {option} takes more."
        if none := " and ".join(what for what, number in taken.items() if not number):
            yield f"The {none} were left out, because this model is too slow for them. --sample N runs them anyway."
        if self._thorough and self._effort.attacked and self._effort.attacks is not DEEP:
            yield "This model is too slow for the longer attacks, so the quick ones ran. --sample N runs the longer."

    def _logits(self, subject: Subject, photos: Sequence[Photo]) -> np.ndarray:
        return np.stack([logits for logits, _ in self._answers_to(subject, photos)])

    def _answers_to(self, subject: Subject, photos: Sequence[Photo]) -> list[tuple[np.ndarray, str | None]]:
        known = self._answers.setdefault(subject.sha256, {})
        if new := [photo for photo in photos if photo not in known]:
            answers = map_in_order(lambda photo: subject.answer(self._dataset.pixels.input(photo)), new)
            known.update(zip(new, track(answers, f"Scoring {subject.file}", len(new)), strict=True))
        return [known[photo] for photo in photos]


def _name_of(graph: Graph) -> str:
    return graph.precision.upper() + (f", {graph.provider.upper()} graph" if graph.provider else "")
