"""The adversaries, schedules and hardware of the one training loop."""

import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import safetensors.torch
import timm
import torch
from torch.nn.functional import cross_entropy

from edgebean import api
from edgebean.bundle.reading import Bundle
from edgebean.errors import InputError
from edgebean.train import trainer
from edgebean.train.adversary import attacked
from edgebean.train.network import create_network
from edgebean.train.recipe import RECIPES, load_recipe
from tests.helpers import TINY

SMALL_VIT = {"backbone": "test_vit", "size": 32, "pretrained": False}


def weights(bundle, model="float"):
    return safetensors.torch.load(Bundle(bundle).read(f"weights/{model}.safetensors"))


@pytest.mark.parametrize("shape", [SMALL_VIT, TINY], ids=["vit", "cnn"])
@pytest.mark.parametrize("attack", ["n-fgsm", "fgsm", "pgd", "inner-fgsm"])
def test_each_adversary_raises_the_loss_of_all_but_the_spared(attack, shape):
    torch.manual_seed(0)
    recipe = load_recipe(None, {**shape, "attack": attack})
    network = create_network(recipe, 3, recipe.pretrained)
    pixels, classes = torch.rand(6, 3, recipe.size, recipe.size), torch.arange(6) % 3
    before = cross_entropy(network(pixels), classes, reduction="none")
    with attacked(network, pixels, classes, recipe, 0.002, 0.1, spared=2) as (moved, _):
        after = cross_entropy(network(moved), classes, reduction="none")
    assert torch.equal(after[:2], before[:2])
    assert (after[2:] > before[2:]).all()
    assert torch.equal(moved, pixels) == (attack == "inner-fgsm")
    assert (moved - pixels).abs().max() <= 0.002 * 1.11
    assert torch.equal(cross_entropy(network(pixels), classes, reduction="none"), before)


def test_a_photo_whose_label_does_not_survive_the_noise_counts_less():
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3, 2))
    network[1].load_state_dict({"weight": torch.tensor([[0.0] * 3, [30.0] * 3]), "bias": torch.tensor([0.0, -45])})
    sure, marginal, mislabelled = 0.9, 0.53, 0.1
    pixels = torch.tensor([sure, marginal, mislabelled]).view(3, 1, 1, 1).expand(3, 3, 1, 1)
    recipe = load_recipe("vit-fgsm", {})
    with attacked(network, pixels, torch.ones(3, dtype=torch.long), recipe, 0.05, 0, spared=2) as (_, weight):
        assert weight[0] > 2 * weight[1] > 2 * weight[2]
        assert weight.mean() == pytest.approx(1)


def test_one_cycle_is_pytorchs():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1, 1000)
    for step in range(1000):
        assert trainer.rate_share("one-cycle", step, 1000) == pytest.approx(cycle.get_last_lr()[0], abs=0.01)
        optimizer.step()
        cycle.step()


def test_each_shipped_recipe_loads_and_the_papers_have_their_sizes():
    recipes = {path.stem: load_recipe(path.stem, {}) for path in RECIPES.glob("*.toml")}
    assert all(timm.is_model(recipe.backbone) for recipe in recipes.values())
    assert (recipes["cnn-fgsm"].patch, recipes["cnn-fgsm"].epsilon) == (None, 0.05)
    for name, millions in [("vit-fgsm", 86.4), ("mobilenet-v1", 3.21)]:
        with torch.device("meta"):
            network = create_network(recipes[name], 4, pretrained=False)
        assert sum(tensor.numel() for tensor in network.parameters()) / 1e6 == pytest.approx(millions, abs=0.05)


@pytest.mark.parametrize("name", ["vit-fgsm", "vit-inner-fgsm", "vit-pgd"])
def test_the_first_papers_recipes_train(name, new_leaves, tmp_path):
    options = {**SMALL_VIT, "epochs": 2, "learning_rate": 0.003}
    first, second = api.train(new_leaves, tmp_path / "out", recipe=name, **options).manifest.training.epochs
    assert second.loss != first.loss
    assert first.pgd_loss is None


def test_accumulation_gives_the_whole_batchs_step(new_leaves, tmp_path):
    # No batch norm and no random views, since those belong to a part.
    options = {**SMALL_VIT, "epochs": 2, "augment": [], "field": 0, "attack": "fgsm", "mixed_precision": False}
    whole, parts = (
        api.train(new_leaves, tmp_path / str(size), **options, micro_batch=size).manifest.training.epochs
        for size in (16, 3)
    )
    assert [epoch.train_loss for epoch in parts] == pytest.approx([epoch.train_loss for epoch in whole], abs=1e-4)
    assert parts[-1].loss == pytest.approx(whole[-1].loss, abs=1e-4)


def test_two_processes_train_and_compress_as_one_does(new_leaves, tmp_path):
    recipe = {**TINY, "epochs": 1, "mixed_precision": False}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=localhost:0", "--local-addr=localhost"]
    script = tmp_path / "both.py"
    script.write_text(
        "import sys\nfrom edgebean import api\n"
        f"api.train(*sys.argv[1:], **{recipe})\napi.compress(sys.argv[2], sys.argv[1])\n"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    two, one = tmp_path / "two", tmp_path / "one"
    done = subprocess.run([*torchrun, script, new_leaves, two], env=environment, capture_output=True, timeout=400)
    assert done.returncode == 0, done.stderr.decode()
    ours = Bundle(two).manifest
    assert ours.training.device.startswith("2 processes")

    alone = api.train(new_leaves, one, **recipe, micro_batch=4).manifest.training
    assert alone.epochs[0].train_loss == pytest.approx(ours.training.epochs[0].train_loss, abs=2e-3)
    theirs = weights(one)
    gaps = [(tensor - theirs[name]).abs().flatten() for name, tensor in weights(two).items() if tensor.ndim > 1]
    # A step moves a weight by about the learning rate, 0.001.
    assert torch.cat(gaps).mean() < 2e-5

    shared = ours.schemes["cpu"].history
    alone = api.compress(two, new_leaves, micro_batch=4).manifest.schemes["cpu"].history
    assert shared.device.startswith("2 processes")
    assert alone.epochs[0].train_loss == pytest.approx(shared.epochs[0].train_loss, abs=5e-3)
    assert alone.epochs[0].loss == pytest.approx(shared.epochs[0].loss, abs=5e-3)


def test_mixed_precision_follows_full_precision(new_leaves, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "half_precision", lambda device: torch.bfloat16)
    full, mixed = (
        api.train(new_leaves, tmp_path / str(on), **SMALL_VIT, epochs=2, mixed_precision=on).manifest.training.epochs
        for on in (False, True)
    )
    assert mixed[-1].train_loss != full[-1].train_loss
    assert mixed[-1].train_loss == pytest.approx(full[-1].train_loss, abs=0.02)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU reports its own shortage")
def test_a_batch_that_cannot_fit_is_refused_with_a_size_that_does(new_leaves, tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=12_000_000))
    with pytest.raises(InputError, match=r"needs .* GB of memory") as refusal:
        api.train(new_leaves, tmp_path / "out", **{**TINY, "batch_size": 16})
    cure = int(str(refusal.value).rstrip(".").split("micro_batch=")[1])
    assert api.train(new_leaves, tmp_path / "out", **{**TINY, "batch_size": 16}, micro_batch=cure).manifest.training


def test_running_out_of_memory_keeps_the_finished_epochs(new_leaves, tmp_path, monkeypatch):
    run_epoch, ran = trainer.Trainer.run_epoch, []

    def greedy(self, epoch):
        ran.append(epoch)
        return torch.empty(2**60, dtype=torch.uint8) if ran == [1, 2] else run_epoch(self, epoch)

    monkeypatch.setattr(trainer.Trainer, "run_epoch", greedy)
    with pytest.raises(InputError, match=r"ran out of memory\. Lower `micro_batch`"):
        api.train(new_leaves, tmp_path / "out", **TINY)
    api.train(new_leaves, tmp_path / "out", **TINY, micro_batch=4)
    assert ran == [1, 2, 2]


def test_the_backbone_rate_spares_all_but_the_classifier(new_leaves, tmp_path):
    options = {**SMALL_VIT, "attack": "none", "epochs": 1, "backbone_rate": 0}
    slow, quick = (
        weights(api.train(new_leaves, tmp_path / str(rate), **options, learning_rate=rate).path)
        for rate in (0.001, 0.01)
    )
    assert {name for name in slow if not torch.equal(slow[name], quick[name])} == {"body.head.weight", "body.head.bias"}
