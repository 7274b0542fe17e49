import signal
import subprocess

import pytest
import safetensors.torch
import torch

from edgebean import api
from edgebean.attacks.gradient import fgsm, pgd
from edgebean.bundle.ledger import Ledger
from edgebean.bundle.manifest import Epoch
from edgebean.bundle.reading import Bundle
from edgebean.errors import InputError
from edgebean.train.watch import Watch, epoch_to_keep
from tests.helpers import TINY, as_options, command, contents, edgebean

WEIGHTS = "weights/float.safetensors"


def test_a_killed_run_leaves_the_old_bundle_and_resumes_to_the_same_model(new_leaves, own_bundle, tmp_path):
    recipe = {**TINY, "epochs": 8}
    arguments = ["train", new_leaves, "--out", own_bundle, *as_options(recipe)]
    before = contents(own_bundle)
    with subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True) as process:
        assert any("train 2/8" in line for line in process.stderr)
        process.send_signal(signal.SIGKILL)
    assert before.items() <= contents(own_bundle).items()

    assert "resuming after epoch" in edgebean(*arguments).stderr
    assert set(contents(own_bundle)) == {"manifest.json", "photos.json", WEIGHTS}
    assert api.train(new_leaves, tmp_path / "straight", **recipe).read(WEIGHTS) == Bundle(own_bundle).read(WEIGHTS)
    assert api.train(new_leaves, tmp_path / "other", **recipe, seed=1).read(WEIGHTS) != Bundle(own_bundle).read(WEIGHTS)


@pytest.mark.parametrize(
    ("losses", "pgd_accuracies", "ended", "ran"),
    [([3, 2, 1, 9, 9], [0.5, 0.6, 0.7, 0.1, 0.0], "collapse", 5), ([3, 2, 1, 2, 2, 2], [0.6] * 6, "no improvement", 6)],
)
def test_the_watch_stops_and_keeps_the_best_weights(
    new_leaves, tmp_path, monkeypatch, losses, pgd_accuracies, ended, ran
):
    seen = {}

    def scripted(_, network, epoch, train_loss):
        seen[epoch] = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        figures = {"pgd_loss": losses[epoch - 1], "pgd_accuracy": pgd_accuracies[epoch - 1]}
        return Epoch(epoch=epoch, train_loss=train_loss, loss=1, accuracy=0.9, **figures)

    monkeypatch.setattr(Watch, "measure", scripted)
    trained = api.train(new_leaves, tmp_path / "out", **{**TINY, "epochs": 10, "patience": 3})
    history = trained.manifest.training
    assert (history.ended, history.kept_epoch, len(history.epochs)) == (ended, 3, ran)
    kept = safetensors.torch.load(trained.read(WEIGHTS))
    assert all(torch.equal(kept[name], seen[3][name].cpu()) for name in kept)


def test_a_chance_dip_under_attack_does_not_throw_away_the_later_epochs():
    def kept(*losses, attacked=True):
        figures = {"train_loss": 0, "accuracy": 1, "pgd_loss": 0 if attacked else None, "pgd_accuracy": None}
        return epoch_to_keep([Epoch(epoch=number, loss=loss, **figures) for number, loss in enumerate(losses, 1)]).epoch

    assert kept(0.7, 0.56, 0.6, 0.6) == 4
    assert kept(0.7, 0.56, 0.6, 0.7) == 3
    assert kept(0.7, 0.56, 0.6, 0.6, attacked=False) == 2


def test_attacks_find_the_exact_worst_case_of_a_linear_model():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 2))
    pixels, classes = torch.rand(5, 3, 4, 4), torch.zeros(5, dtype=torch.long)
    worst = (pixels + 0.03 * (model[1].weight[1] - model[1].weight[0]).sign().view(3, 4, 4)).clamp(0, 1)
    assert torch.allclose(fgsm(model, pixels, classes, 0.03), worst)
    assert torch.allclose(pgd(model, pixels, classes, 0.03, steps=10), worst, atol=1e-6)


def test_retraining_starts_from_the_old_weights_and_follows_labels(bundle, leaves, own_leaves, tmp_path):
    (own_leaves / "healthy").rename(own_leaves / "a_new_class")
    before = contents(bundle)
    new = api.train([leaves, own_leaves], tmp_path / "new", start_from=bundle, epochs=1, learning_rate=1e-9)
    assert new.manifest.labels == ["a_new_class", "angular_spot", "healthy", "rust"]
    old_rows, new_rows = (safetensors.torch.load(each.read(WEIGHTS))["body.6.weight"] for each in (Bundle(bundle), new))
    assert torch.allclose(new_rows[1:], old_rows, atol=1e-5)
    assert Ledger.of(Bundle(bundle)).splits.items() < Ledger.of(new).splits.items()
    assert contents(bundle) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "resnet188"}, 'closest is "resnet18"'),
        ({"backbone": "resnet18.nothing"}, "no weights"),
        ({"stages": 40}, "has 5 stages"),
        ({"learning_rate": 1e30}, "not a number"),
    ],
)
def test_a_recipe_that_cannot_train_says_why(new_leaves, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        api.train(new_leaves, tmp_path / "out", **{**TINY, **options})
    assert not (tmp_path / "out/manifest.json").exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
def test_a_gpu_is_used_where_there_is_one(bundle):
    assert Bundle(bundle).manifest.training.device == torch.cuda.get_device_name()
