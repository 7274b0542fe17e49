import io
import json
import os
import shutil
from functools import partial

import numpy as np
import onnx
import pytest

from edgebean import api
from edgebean.api import Classifier
from edgebean.bundle.reading import Bundle
from edgebean.bundle.writing import edit
from edgebean.errors import InputError
from tests.helpers import contents
from tests.killing import run_and_die


def change(path):
    with edit(path) as draft:
        draft.discard_scheme("cpu")
        draft.write("graphs/float.onnx", b"new")
        draft.write("extra/file", b"new")


def test_a_kill_at_every_point_leaves_one_whole_bundle(bundle, tmp_path):
    outcomes = []
    for changes in range(100):
        path = shutil.copytree(bundle, tmp_path / str(changes))
        (path / "notes.txt").write_text("mine")
        finished = not run_and_die(partial(change, path), changes)
        left = Bundle(path)
        left.verify()
        outcomes.append("cpu" not in left.manifest.targets)
        with edit(path):
            pass
        assert set(contents(path)) == {*left.manifest.files, "manifest.json", "notes.txt"}
        if finished:
            break
    assert finished
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {False, True}


def test_two_writers_do_not_share_a_bundle(own_bundle):
    with edit(own_bundle), pytest.raises(InputError, match="Another edgebean command"), edit(own_bundle):
        pass


@pytest.mark.parametrize("name", ["thesis.txt", "manifest.json"])
def test_an_out_that_holds_something_else_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="othing there was changed"), edit(tmp_path, create=True):
        pass
    assert os.listdir(tmp_path) == [name]


def change_manifest(path, **fields):
    (path / "manifest.json").write_text(json.dumps(json.loads((path / "manifest.json").read_text()) | fields))


def link_outside(path):
    (path / "cpu").rename(path.parent / "elsewhere")
    (path / "cpu").symlink_to(path.parent / "elsewhere")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: (path / "cpu/model.onnx").write_bytes(b"x"), "does not match its SHA-256"),
        (lambda path: (path / "cpu/model.onnx").unlink(), "model.onnx is missing"),
        (lambda path: (path / "manifest.json").write_text('{"format'), "not an edgebean manifest"),
        (lambda path: change_manifest(path, labels=None), '"labels"'),
        (lambda path: change_manifest(path, format_version=99), "Upgrade edgebean"),
        (lambda path: change_manifest(path, files={"../secret": "0"}), "damaged"),
        (link_outside, "outside"),
        (lambda path: change_manifest(path, labels=["a", "\x1b]0;b\x07"]), "control character"),
        (lambda path: (path / "manifest.json").write_text("[" * 100_000), "not an edgebean manifest"),
    ],
)
def test_damage_is_named(own_bundle, spoil, message):
    spoil(own_bundle)
    with pytest.raises(InputError, match=message):
        Bundle(own_bundle).verify()


def test_a_reader_that_a_writer_overtakes_is_told_so(own_bundle):
    reader = Bundle(own_bundle)
    with edit(own_bundle) as draft:
        draft.write("cpu/model.onnx", b"new")
    with pytest.raises(InputError, match="Another command changed"):
        reader.read("cpu/model.onnx")


def test_a_pickle_in_a_bundle_is_not_loaded(own_bundle):
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}], object))
    with edit(own_bundle) as draft:
        draft.write("reference/inputs.npy", buffer.getvalue())
    with pytest.raises(InputError, match="not a plain array"):
        Bundle(own_bundle).read_array("reference/inputs.npy")


@pytest.mark.parametrize("content", [b"[]", b'{"splits": {"a": "holdout"}}'])
def test_a_strangers_list_of_photos_is_checked(own_bundle, new_leaves, tmp_path, content):
    with edit(own_bundle) as draft:
        draft.write("photos.json", content)
    with pytest.raises(InputError, match="is not a list of photos"):
        api.train(new_leaves, tmp_path / "out", start_from=own_bundle)


def test_a_graph_cannot_read_a_file_beside_the_user(own_bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = onnx.load(own_bundle / "cpu/model.onnx")
    onnx.save(model, "model.onnx", save_as_external_data=True, location="private.bin")
    with edit(own_bundle) as draft:
        draft.write("cpu/model.onnx", (tmp_path / "model.onnx").read_bytes())
    with pytest.raises(InputError, match="ONNX Runtime cannot run"):
        Classifier(own_bundle)


def test_labels_that_do_not_fit_the_graph_are_damage(own_bundle):
    change_manifest(own_bundle, labels=["one", "two"])
    with pytest.raises(InputError, match="one value for each label"):
        Classifier(own_bundle)


@pytest.mark.parametrize("trap", ["staged", "committed", "committed/cpu", "committed/.obsolete.json"])
def test_unfinished_work_from_a_stranger_changes_nothing_outside(own_bundle, tmp_path, trap):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/thesis.txt").write_text("mine")
    place = own_bundle / ".unfinished" / trap
    place.parent.mkdir(parents=True)
    place.write_text('["../mine/thesis.txt"]') if place.suffix else place.symlink_to(tmp_path / "mine")
    with pytest.raises(InputError, match=r"Remove it|outside"), edit(own_bundle) as draft:
        draft.write("cpu/model.onnx", b"new")
    assert contents(tmp_path / "mine") == {"thesis.txt": b"mine"}
