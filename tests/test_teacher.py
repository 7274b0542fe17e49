import shutil

import cv2
import numpy as np
import pytest
import torch

from edgebean import api
from edgebean.bundle.ledger import Ledger
from edgebean.bundle.manifest import Epoch, History
from edgebean.bundle.reading import Bundle
from edgebean.bundle.writing import edit
from edgebean.data.dataset import load_dataset
from edgebean.errors import InputError
from edgebean.train import teacher
from edgebean.train.capacity import advise
from edgebean.train.network import create_network
from edgebean.train.recipe import load_recipe
from edgebean.train.trainer import Stage, Trainer
from edgebean.workflows import inputs
from tests.helpers import TINY

BACKBONE = "mobilenetv2_100.ra_in1k"


def accuracy(probabilities, dataset):
    """On the unlabelled frames, whose folders still tell their classes."""
    answers = probabilities[-len(dataset.unlabelled) :].argmax(1)
    return np.mean(
        [dataset.labels[n] == each.path.parent.name for n, each in zip(answers, dataset.unlabelled, strict=True)]
    )


@pytest.mark.parametrize("kind", ["bundle", "backbone"])
def test_a_teacher_labels_the_frames_and_is_asked_once(kind, bundle, leaves, new_leaves, monkeypatch):
    monkeypatch.setattr(teacher, "BACKBONE_SIZE", 96)
    dataset = load_dataset([leaves], 48, 0, unlabelled=[new_leaves])
    source = (
        (load_recipe(None, {}), Bundle(bundle)) if kind == "bundle" else (load_recipe(None, {"teacher": BACKBONE}),)
    )
    lessons = teacher.lessons_for(dataset, *source)
    assert accuracy(lessons.probabilities, dataset) >= 0.7
    assert lessons.maps.float().std() == pytest.approx(1, abs=0.1)
    monkeypatch.delattr(teacher, "_ask")
    assert torch.equal(teacher.lessons_for(dataset, *source).maps, lessons.maps)


def test_a_student_leans_to_its_teachers_answers(leaves, new_leaves):
    dataset = load_dataset([leaves], 48, 0, unlabelled=[new_leaves])
    recipe = load_recipe(None, {**TINY, "attack": "none", "field": 0})
    rows = len(dataset.split("train")) + len(dataset.unlabelled)
    frames = torch.from_numpy(dataset.pixels.inputs(dataset.unlabelled)).permute(0, 3, 1, 2) / 255
    shares = []
    for favourite in (0, 2):
        torch.manual_seed(0)
        lessons = teacher.Lessons(torch.eye(3)[[favourite] * rows], torch.zeros(rows, 4, 3, 3), "")
        trainer = Trainer(create_network(recipe, 3, True), dataset, recipe, Stage("train", 2, 2e-3, 0, lessons=lessons))
        for epoch in (1, 2):
            trainer.run_epoch(epoch)
        shares.append(trainer.average.cpu()(frames).softmax(1).mean(0))
    assert shares[0][0] > shares[1][0] + 0.2


def test_what_a_teacher_trained_on_never_tests_its_student(bundle, leaves, new_leaves, tmp_path):
    options = {"teacher": bundle, "unlabelled": [new_leaves]}
    api.train(leaves, tmp_path / "student", **TINY | options | {"seed": 5, "epochs": 1})
    student = api.compress(tmp_path / "student", leaves, **options)
    assert Ledger.of(Bundle(bundle)).splits.items() < Ledger.of(student).splits.items()
    assert str(bundle) not in student.manifest.model_dump_json()
    with pytest.raises(InputError):
        api.evaluate(student.path, new_leaves)


def test_a_teacher_that_cannot_teach_says_why(bundle, leaves, own_leaves, tmp_path):
    with pytest.raises(InputError, match="need a teacher"):
        api.train(leaves, tmp_path / "out", unlabelled=[own_leaves], **TINY)
    shutil.move(own_leaves / "rust", own_leaves / "Rust ")
    with pytest.raises(InputError, match=r'has no class "Rust ?"\. The closest is "rust"'):
        api.train(own_leaves, tmp_path / "out", **TINY | {"teacher": bundle})
    with pytest.raises(InputError, match="closest"):
        api.train(leaves, tmp_path / "out", **TINY | {"teacher": "vit_smal_patch14_dinov2"})


def test_symptoms_too_fine_for_the_input_bring_advice(tmp_path):
    random = np.random.default_rng(0)
    for name, axis in [("across", 0), ("along", 1)]:
        for split in ("train", "val", "test"):
            (tmp_path / split / name).mkdir(parents=True)
            for number in range(20):
                leaf = cv2.resize(random.uniform(60, 190, (6, 6, 3)), (64, 64))
                # Stripes one pixel wide, which halving the picture averages away.
                leaf += np.indices((64, 64))[axis][..., None] % 2 * 60 - 30
                cv2.imwrite(str(tmp_path / split / name / f"{number}.png"), leaf.astype(np.uint8))
    dataset, recipe = load_dataset([tmp_path], 32, 0), load_recipe(None, {**TINY, "size": 32})

    def reached(accuracy):
        epoch = Epoch(epoch=1, train_loss=1, loss=1, accuracy=accuracy, pgd_loss=None, pgd_accuracy=None)
        return History(epochs=[epoch], kept_epoch=1, ended="finished", device="")

    advice = advise(dataset, recipe, reached(0.5))
    assert "need a larger input." in advice
    assert "--size 64" in advice
    assert advise(dataset, recipe, reached(0.97)) is None


def test_a_strangers_recipe_fetches_no_teacher_but_the_default_one(own_bundle, monkeypatch):
    monkeypatch.setattr(inputs, "cached_weights", lambda name: None)

    def start_from_one_taught_by(name):
        with edit(own_bundle) as draft:
            draft.manifest.recipe["teacher"] = name
        return inputs.starting_point(own_bundle, "elsewhere", None, {})[1].teacher

    assert start_from_one_taught_by(usual := load_recipe(None, {}).teacher) == usual
    with pytest.raises(InputError, match="Add --teacher resnet50"):
        start_from_one_taught_by("resnet50")
