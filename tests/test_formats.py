"""What each release stored still opens. `scripts/samples` made the samples, with that release's own code."""

import json
import shutil
from pathlib import Path

import pytest

from edgebean import api
from edgebean.bundle.manifest import FORMAT_VERSION
from edgebean.bundle.reading import Bundle
from edgebean.check.result import read_result
from edgebean.data.folders import scan
from edgebean.errors import InputError
from edgebean.evaluate.studies import CrossValidation, Run
from edgebean.runtime.releases import Field
from edgebean.workflows.study.folder import StudyFolder
from tests.helpers import contents

SAMPLES = sorted(Path(__file__).with_name("samples").glob("format-*"))


@pytest.fixture(params=SAMPLES, ids=lambda path: path.name)
def sample(request, tmp_path, monkeypatch):
    copy = shutil.copytree(request.param, tmp_path / "sample", symlinks=True)
    monkeypatch.chdir(copy)
    monkeypatch.setenv("EDGEBEAN_HOME", str(copy))
    return copy


def test_every_version_of_the_bundle_has_a_sample():
    assert {Bundle(path / "bundle").manifest.format_version for path in SAMPLES} == set(range(1, FORMAT_VERSION + 1))


def test_a_bundle_gives_the_answers_that_it_gave(sample):
    Bundle("bundle").verify()
    expected = json.loads(Path("answers.json").read_text())
    for answer, stored in zip(api.predict("bundle", "photos"), expected, strict=True):
        assert (answer.path, answer.label, answer.rejected) == (stored["path"], stored["label"], stored["rejected"])
        assert answer.probabilities == pytest.approx(stored["probabilities"], abs=0.005)


def test_a_bundle_takes_the_later_steps(sample):
    before = Bundle("bundle").manifest
    api.compile("bundle", targets=["jetson-nano"])
    assert Bundle("bundle").manifest.figures == before.figures
    assert api.evaluate("bundle", "frames").accuracy == read_result(Path("result.json")).accuracy
    after = Bundle("bundle").manifest
    assert (after.training, after.files["cpu/model.onnx"]) == (before.training, before.files["cpu/model.onnx"])


def test_frames_and_a_result_serve_a_new_check(sample):
    assert len({photo.capture for photo in scan(Path("frames")).photos} - {None}) == 1
    stored = json.loads(Path("result.json").read_text())
    assert read_result(Path("result.json")).latency_ms.model_dump() == stored["latency_ms"]
    result = api.check("bundle", frames="frames", fps=100, baseline="result.json", time_limit=1)
    assert result.correct == stored["correct"]
    Path("result.json").write_text(json.dumps(stored | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade edgebean"):
        read_result(Path("result.json"))


def test_a_deployed_release_runs_and_its_log_and_frames_are_pulled(sample):
    release = Field(sample).current()
    assert release.prepare(sample / "engines", print)[1]["chosen"] == "int8"
    (report,) = api.status(["local"], pull="pulled")
    assert (report.status.bundle, report.status.kept_frames) == (release.settings["bundle"], 1)
    assert sum(report.status.counts.values()) > 0
    stored = {name: data for name, data in contents(sample / "field").items() if name.startswith(("log/", "frames/"))}
    assert contents(sample / "pulled") == stored


@pytest.mark.parametrize("path", [each / "study" for each in SAMPLES if (each / "study").exists()])
def test_a_study_opens(path, tmp_path):
    study = StudyFolder(shutil.copytree(path, tmp_path / "study"))
    runs = [study.read(f"runs/{file.name}", Run) for file in path.glob("runs/*.json")]
    assert len(runs) == 2
    assert study.read("folds.json", CrossValidation).model_dump(mode="json") == json.loads(
        (path / "folds.json").read_text()
    )
