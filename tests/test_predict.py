import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image

from edgebean import api
from edgebean.api import Classifier
from edgebean.data.folders import scan
from edgebean.data.pixels import PixelCache
from edgebean.errors import InputError
from tests.helpers import TINY, edgebean


def test_an_unreadable_photo_is_named_and_the_rest_go_on(bundle, own_leaves):
    (own_leaves / "healthy/empty.jpg").touch()
    done = edgebean("predict", bundle, "missing.jpg", own_leaves, "--json", expect=2)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [os.path.basename(line["path"]) for line in lines if "error" in line] == ["missing.jpg", "empty.jpg"]
    answers = [line for line in lines if "error" not in line]
    assert len(answers) == 30
    for answer in answers:
        assert set(answer) == {"path", "label", "confidence", "probabilities", "rejected"}
        assert answer["confidence"] == answer["probabilities"][answer["label"]] == max(answer["probabilities"].values())
        assert sum(answer["probabilities"].values()) == pytest.approx(1)


def test_a_file_and_its_array_get_the_same_answer(bundle, new_leaves):
    model, photo = Classifier(bundle), next(new_leaves.glob("rust/*"))
    assert model.predict(photo).probabilities == model.predict(np.asarray(Image.open(photo))).probabilities
    with pytest.raises(InputError, match="uint8"):
        model.predict(np.zeros((8, 8, 3)))


def test_predict_imports_nothing_heavy_and_telemetry_is_off(bundle, new_leaves):
    program = (
        "import os, sys; from edgebean.api import predict; list(predict(*sys.argv[1:]));"
        "print({'torch', 'onnx', 'scipy', 'matplotlib'} & set(sys.modules), os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "0"}
    assert subprocess.check_output([sys.executable, "-c", program, bundle, new_leaves], env=environment) == b"set() 1\n"


def test_a_damaged_bundle_gets_one_message(own_bundle, new_leaves):
    (own_bundle / "cpu/model.onnx").write_bytes(b"")
    done = edgebean("predict", own_bundle, new_leaves, expect=2)
    assert (done.stdout, done.stderr.count("is damaged")) == ("", 1)


def test_one_scene_in_any_file_gets_one_label_in_training_predict_and_check(bundle, new_leaves, tmp_path):
    leaf, folder = Image.open(min(new_leaves.glob("rust/*"))).convert("RGB"), tmp_path / "été 1/rust"
    folder.mkdir(parents=True)
    sideways = leaf.transpose(Image.Transpose.ROTATE_90)
    sideways.getexif()[ExifTags.Base.Orientation] = 6
    sideways.save(folder / "sideways.JPG", exif=sideways.getexif(), quality=95)
    leaf.convert("CMYK").save(folder / "print.jpg", quality=95)
    leaf.convert("RGBA").save(folder / "really a png.jpg", "PNG")
    leaf.quantize(256).save(folder / "palette.tif")
    leaf.save(folder / "web.webp", quality=95)
    leaf.save(folder / "burst.mpo", save_all=True, append_images=[Image.new("RGB", leaf.size)], quality=95)
    leaf.resize((2000, 2000)).save(folder / "large.jpeg", quality=95)

    model, answers = Classifier(bundle), list(api.predict(bundle, folder))
    assert [answer.label for answer in answers] == ["rust"] * 7
    pixels = PixelCache(TINY["size"])
    for photo, answer in zip(pixels.add(scan(folder.parent).photos), answers, strict=True):
        assert model.predict(pixels.input(photo)).probabilities == answer.probabilities
    checked = api.check(bundle, frames=folder.parent, fps=100)
    assert (checked.accuracy, checked.agreement.count, checked.agreement.differing) == (1, 7, [])
