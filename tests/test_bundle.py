import json
import os
import shutil
import subprocess
import sys

import pytest

from edgebean.bundle.reading import Bundle
from edgebean.bundle.writing import edit
from edgebean.errors import InputError
from tests.helpers import contents

# Dies, as a kill would, just before its n-th change to the file system.
DYING_EDIT = """
import os, sys
from edgebean.bundle.writing import edit
left = int(sys.argv[2])
def count(event, _):
    global left
    if event in ("os.rename", "os.remove", "os.rmdir"):
        left -= 1
        if left < 0:
            os._exit(9)
sys.addaudithook(count)
with edit(sys.argv[1]) as draft:
    draft.discard_target("cpu")
    draft.write("graphs/float.onnx", b"new")
    draft.write("extra/file", b"new")
"""


def test_a_kill_at_every_point_leaves_one_whole_bundle(bundle, tmp_path):
    outcomes = []
    for changes in range(100):
        path = shutil.copytree(bundle, tmp_path / str(changes))
        (path / "notes.txt").write_text("mine")
        finished = subprocess.run([sys.executable, "-c", DYING_EDIT, path, str(changes)]).returncode == 0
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
    ],
)
def test_damage_is_named(own_bundle, spoil, message):
    spoil(own_bundle)
    with pytest.raises(InputError, match=message):
        Bundle(own_bundle).verify()
