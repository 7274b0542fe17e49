"""The `compress` step: each scheme's weights and Q/DQ graph into a draft bundle."""

import logging
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from edgebean.bundle.ledger import Ledger, inherited_splits
from edgebean.bundle.manifest import (
    FLOAT,
    PHOTOS,
    REFERENCE_INPUTS,
    Agreement,
    Compression,
    calibrated,
    graph_file,
    reference_file,
    weights_file,
)
from edgebean.bundle.reading import Bundle, host_runner
from edgebean.bundle.writing import Draft
from edgebean.compress.export import export
from edgebean.compress.presets import Preset, load_preset
from edgebean.compress.proof import prove
from edgebean.compress.quantize import calibrate, load_model
from edgebean.compress.schemes import SCHEMES
from edgebean.compress.trust import fit_trust
from edgebean.data.dataset import Dataset, across_classes
from edgebean.data.folders import Photo
from edgebean.train.loop import fit
from edgebean.train.network import Network, logits_of, serialize
from edgebean.train.recipe import Recipe
from edgebean.train.teacher import Lessons, lessons_for
from edgebean.train.trainer import Stage

log = logging.getLogger(__name__)

REFERENCE_PHOTOS = 12
PROOF_PHOTOS = 512
CLEAN_SHARE = 0.5
# Accuracy that another order of labels must add, before the given order is called wrong.
REORDERING_GAIN = 0.25


def compress_schemes(
    draft: Draft,
    dataset: Dataset,
    recipe: Recipe,
    schemes: Sequence[str],
    *,
    ptq: bool = False,
    frames: Sequence[Photo] = (),
    tutor: Bundle | None = None,
) -> None:
    """`frames` are cached camera frames to calibrate on, beside the training photos. `tutor` is a larger teacher."""
    preset = load_preset(recipe.calibration)
    teacher = load_model(draft, FLOAT)
    proof_photos = across_classes(dataset.split("val"), PROOF_PHOTOS)
    proof = dataset.pixels.inputs(proof_photos), dataset.classes_of(proof_photos)
    reject_label = recipe.reject_label(dataset.labels)
    if REFERENCE_INPUTS not in draft.manifest.files:
        draft.write_array(REFERENCE_INPUTS, proof[0][:REFERENCE_PHOTOS])
        _store_proven_graph(draft, FLOAT, teacher, *proof, reject_label)

    # The photos stay in: frames of healthy leaves alone would give ranges that clip every lesion.
    chosen_frames, chosen_photos = _select(frames, preset), _select(dataset.split("train"), preset)
    lessons = lessons_for(dataset, recipe, tutor) if schemes and not ptq else None
    ledger = Ledger.of(draft)
    for scheme in schemes:
        draft.discard_scheme(scheme)
        log.info("%s: calibrating on %d photos and %d frames", scheme, len(chosen_photos), len(chosen_frames))
        network = calibrate(teacher, dataset.pixels.inputs(chosen_photos + chosen_frames), SCHEMES[scheme], preset)
        history = None
        if not ptq:
            draft.write(weights_file(calibrated(scheme)), serialize(network))
            draft.write(graph_file(calibrated(scheme)), export(network, draft.manifest))
            history = fit(network, dataset, recipe, _fine_tuning(scheme, dataset, recipe, teacher, lessons), draft.work)
        draft.write(weights_file(scheme), serialize(network))
        agreed = _store_proven_graph(draft, scheme, network, *proof, reject_label)
        log.info("%s: the file gives the trained label on %d of %d photos", scheme, agreed.same_label, agreed.count)
        draft.manifest.schemes[scheme] = Compression(calibration=preset.model_dump(), history=history, agreement=agreed)
        ledger.calibration[scheme] = [frame.digest for frame in chosen_frames]
    ledger.splits = dataset.splits_by_key() | inherited_splits(draft, tutor)
    draft.write(PHOTOS, ledger.to_bytes())


def _fine_tuning(scheme: str, dataset: Dataset, recipe: Recipe, teacher: Network, lessons: Lessons | None) -> Stage:
    return Stage(
        f"{scheme}-qat",
        recipe.fine_tune_epochs(len(dataset.split("train"))),
        recipe.qat_learning_rate,
        # Float training sees attacked photos only. Clean ones and less noise now win back some of what that costs.
        noise=recipe.noise / 2,
        clean_share=CLEAN_SHARE,
        teacher=teacher,
        lessons=lessons,
    )


def _select(photos: Sequence[Photo], preset: Preset) -> list[Photo]:
    if preset.selection == "balanced":
        return across_classes(photos, preset.count)
    return sorted(photos, key=lambda photo: photo.digest)[: preset.count]


def _store_proven_graph(
    draft: Draft, model: str, network: Network, inputs: np.ndarray, classes: np.ndarray, reject_label: str | None
) -> Agreement:
    graph = export(network, draft.manifest)
    logits = host_runner(graph, model).run_each(inputs)
    agreement = prove(graph_file(model), logits_of(network, inputs), logits)
    if model == FLOAT and draft.manifest.imported:
        _doubt_the_import(logits.argmax(1), classes, draft.manifest.labels)
    draft.manifest.trust[model] = fit_trust(inputs, logits, classes, draft.manifest.labels, reject_label)
    draft.write(graph_file(model), graph)
    draft.write_array(reference_file(model), logits_of(network, draft.read_array(REFERENCE_INPUTS)))
    return agreement


def _doubt_the_import(answers: np.ndarray, classes: np.ndarray, labels: Sequence[str]) -> None:
    """`import` proves the arithmetic. Only labelled photos can show that it was told the wrong labels or scaling."""
    counts = np.zeros((len(labels), len(labels)))
    np.add.at(counts, (answers, classes), 1)
    outputs, order = linear_sum_assignment(counts, maximize=True)
    accuracy, reordered = np.mean(answers == classes), counts[outputs, order].sum() / len(classes)
    if reordered >= max(accuracy + REORDERING_GAIN, (1 + 1 / len(labels)) / 2):
        cure = f"It would be {reordered:.0%} with --labels {','.join(labels[number] for number in order)}."
    elif accuracy < (1 + 1 / len(labels)) / 2:
        cure = "If it should do better, import it again with another --normalize or --crop."
    else:
        return
    log.warning("The imported model is right on only %.0f%% of the validation photos. %s", 100 * accuracy, cure)
