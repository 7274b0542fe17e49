import pytest

from edgebean.compress.presets import load_preset
from edgebean.errors import InputError
from edgebean.profiles import load_profile
from edgebean.settings import shipped
from edgebean.train.recipe import load_recipe


def test_options_override_the_file_which_overrides_the_default(tmp_path):
    (tmp_path / "mine.toml").write_bytes(b'\xef\xbb\xbfepochs = 3\r\nseed = 4\r\nepsilon = "4/255"\r\n')
    recipe = load_recipe(tmp_path / "mine.toml", {"seed": "9"})
    assert (recipe.epochs, recipe.seed, recipe.epsilon, recipe.attack) == (3, 9, 4 / 255, "n-fgsm")


def test_another_backbone_does_not_inherit_the_cut():
    recipe = load_recipe(None, {"backbone": "resnet18"})
    assert (recipe.stages, recipe.size, recipe.teacher, recipe.optimizer) == (0, 224, None, "adamw")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", '"epoch" is not a known key. The closest is "epochs"'),
        ("epsilon = 2", "epsilon = 2"),
        ("learning_rate = nan", "learning_rate"),
        ('backbone = "hf-hub:someone/model"', "backbone"),
        ("epochs = ", "not valid TOML"),
    ],
)
def test_a_bad_recipe_is_named(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "bad.toml", {})


def test_every_shipped_preset_loads():
    assert {load_preset(path.stem).estimator for path in shipped("calibration").iterdir()} == {
        "minmax",
        "mean_minmax",
        "mean_quantile",
    }


def test_a_mistyped_backend_is_the_only_fault_that_a_profile_is_blamed_for(tmp_path):
    (tmp_path / "mine.toml").write_text('backend = "TensorRT"\nint8 = false\n')
    with pytest.raises(InputError, match=r"\A[^\n]*backend = 'TensorRT' does not fit[^\n]*\Z"):
        load_profile(tmp_path / "mine.toml")
