"""Set each contender against the first, photo by photo."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from edgebean.bundle.reading import Bundle, host_runner
from edgebean.errors import InputError
from edgebean.evaluate.selection import select_photos
from edgebean.evaluate.significance import corrected_t_test, holm, sign_test
from edgebean.evaluate.studies import Comparison, Contender, Difference, Run, spread_of, spreads
from edgebean.statistics import SIGNIFICANCE
from edgebean.workflows.study.folds import group_numbers

# A photo's hash, to whether the model gets it right.
Answers = Mapping[str, bool]

FOLD_TEST = "the larger p of a corrected t-test over the folds and an exact McNemar test over the photos"
PHOTO_TEST = "an exact McNemar test"


def contenders_of(names: Sequence[str], runs: Sequence[Sequence[Run]], groups: Mapping[str, int]) -> list[Contender]:
    contenders = [Contender(name=name, figures=spreads(folds)) for name, folds in zip(names, runs, strict=True)]
    for metric, answers_of in (("accuracy", _clean), ("robust", _attacked)):
        answers = [{digest: right for run in folds for digest, right in answers_of(run).items()} for folds in runs]
        _set_against_first(contenders, metric, answers, groups)
    return contenders


def compare_bundles(
    paths: Sequence[Path], root: Path, target: str, split: str | None, skip_unreadable: bool
) -> Comparison:
    bundles = [Bundle(path) for path in paths]
    graphs = [bundle.target(target).graphs[0] for bundle in bundles]
    selections = [select_photos(bundle, root, split, skip_unreadable) for bundle in bundles]
    shared = set.intersection(*({photo.digest for photo in photos} for _, photos, _ in selections))
    descriptions = {description for *_, description in selections}
    # One that chose its weights on these photos would have the edge on one that has not seen them.
    if not shared or len(descriptions) > 1:
        raise InputError(
            f"{root} has no photos that are equally new to all of these bundles. Give ones that none has seen."
        )
    contenders, answers = [], []
    for bundle, graph, (dataset, photos, _) in zip(bundles, graphs, selections, strict=True):
        photos = [photo for photo in photos if photo.digest in shared]
        logits = host_runner(bundle.read(graph.file), graph.model).run_each(map(dataset.pixels.input, photos))
        right = logits.argmax(1) == dataset.classes_of(photos)
        answers.append({photo.digest: bool(each) for photo, each in zip(photos, right, strict=True)})
        contenders.append(Contender(name=str(bundle.path), figures={"accuracy": spread_of([right.mean()])}))
    _set_against_first(contenders, "accuracy", answers, group_numbers(photos, dataset.pixels))
    return Comparison(
        photos=f"{len(shared)} {descriptions.pop()}; each bundle's {target} file, run on the host",
        synthetic=dataset.synthetic,
        epsilon=None,
        test=PHOTO_TEST,
        contenders=contenders,
    )


def _clean(run: Run) -> Answers:
    return dict(zip(run.photos, np.equal(run.truth, run.predicted).tolist(), strict=True))


def _attacked(run: Run) -> Answers:
    return dict(zip(run.photos, run.withstood, strict=False))


def _set_against_first(
    contenders: Sequence[Contender], metric: str, answers: Sequence[Answers], groups: Mapping[str, int]
) -> None:
    first, *others = contenders
    before, *afters = (np.array([each[digest] for digest in answers[0]]) for each in answers)
    numbers = np.array([groups[digest] for digest in answers[0]])
    gaps = [np.subtract(other.figures[metric].values, first.figures[metric].values) for other in others]
    # The photos' test is blind to the luck of training, and the folds' to how few photos a steady gap may rest on.
    p_values = [
        max(sign_test(before, after, numbers), corrected_t_test(gap.tolist()) if len(gap) > 1 else 0)
        for after, gap in zip(afters, gaps, strict=True)
    ]
    for other, after, gap, p in zip(others, afters, gaps, holm(p_values), strict=True):
        # A burst has one vote but many photos, so the votes and the accuracy can point opposite ways.
        leaning = np.sign(np.bincount(numbers, after.astype(int) - before)).sum()
        clear = p < SIGNIFICANCE and leaning * gap.mean() > 0
        other.differences[metric] = Difference(
            points=100 * gap.mean(),
            gained=(after & ~before).sum(),
            lost=(before & ~after).sum(),
            p=p,
            verdict="no clear difference" if not clear else "better" if leaning > 0 else "worse",
        )
