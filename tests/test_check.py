import json
import re
import shutil
import subprocess
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageOps

from edgebean import api
from edgebean.bundle.ledger import Ledger
from edgebean.bundle.reading import Bundle
from edgebean.bundle.writing import edit
from edgebean.check.limits import Limits, load_limits
from edgebean.check.result import Block, Comparison, Measurement, SoakWindow, Timing, read_result
from edgebean.check.verdict import judge
from edgebean.errors import InputError
from edgebean.metrics import score
from edgebean.report import ci
from edgebean.report.checks import check_page
from edgebean.runtime.files import sha256_of
from tests.helpers import command, contents, edgebean, slideshow, wait_until

LABELS = ["angular_spot", "healthy", "rust"]


@pytest.fixture(scope="module")
def measured(bundle, new_leaves):
    return api.check(bundle, frames=new_leaves, fps=0)


def rejudge(result, limits=None, **changes):
    fields = {name: getattr(result, name) for name in Measurement.model_fields}
    return judge(Measurement(**fields | changes), Limits(**limits or {}), LABELS)


def test_the_command_writes_every_report_and_leaves_the_bundle_alone(bundle, new_leaves, tmp_path):
    before = contents(bundle)
    outputs = ["--junit", "a.xml", "--markdown", "a.md", "--report", "a.html", "--save", "results"]
    done = edgebean("check", bundle, "--frames", new_leaves, "--json", "--soak", 0.01, *outputs, cwd=tmp_path)
    result = json.loads(done.stdout)
    assert (result["verdict"], result["reasons"]) == ("pass", [])
    assert result["accuracy"] == np.mean([answer.label in answer.path for answer in api.predict(bundle, new_leaves)])
    assert set(result["latency_ms"]) == {"p50", "p90", "p99"}
    assert any(line.startswith("Latency against the baseline") for line in result["unchecked"])
    assert len(read_result(next(tmp_path.glob("results/*.json"))).soak) == 4
    assert ElementTree.parse(tmp_path / "a.xml").find("testsuite").get("errors") == "0"
    assert "check: pass" in (tmp_path / "a.md").read_text()
    assert (tmp_path / "a.html").read_text().count("<img") == 3
    assert contents(bundle) == before


def test_frames_that_shaped_the_model_are_named_and_not_scored(own_bundle, leaves, new_leaves):
    api.compress(own_bundle, leaves, frames=new_leaves / "rust", ptq=True)
    api.compile(own_bundle)
    seen = api.check(own_bundle, frames=leaves, fps=0)
    assert (seen.score.count, len(seen.left_out), seen.agreement.count) == (18, 102, 120)
    calibrated = api.check(own_bundle, frames=new_leaves, fps=0, min_recall=0.1)
    assert calibrated.left_out == {str(path): "calibration" for path in new_leaves.glob("rust/*")}
    assert calibrated.verdict == "inconclusive"


def test_unlabelled_frames_and_videos_give_agreement_and_latency(bundle, new_leaves, tmp_path):
    loose = api.check(bundle, frames=new_leaves / "rust", fps=0)
    assert (loose.verdict, loose.accuracy, loose.agreement.count) == ("pass", None, 10)
    video = slideshow(new_leaves / "rust", tmp_path / "-it's a clip.mp4")
    filmed = api.check(bundle, frames=video, label="rust", fps=0)
    answers = list(api.predict(bundle, video))
    assert filmed.agreement.count == len(answers) == 50
    assert (filmed.score.count, filmed.repeats) == (10, 40) and filmed.accuracy > 0.7
    assert api.check(bundle, camera=str(video), count=6, fps=0).agreement.count == 6


def test_the_device_sees_turned_and_unusual_files_as_the_host_does(bundle, new_leaves, tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    for photo in new_leaves.glob("*/*0.jpg"):
        image, stem = Image.open(photo), tmp_path / photo.parent.name
        image.save(f"{stem}-turned.jpg", exif=exif)
        image.convert("CMYK").save(f"{stem}-cmyk.jpg")
        image.resize((2000, 1600)).save(f"{stem}-large.webp")
    assert api.check(bundle, frames=tmp_path, fps=0, min_agreement=1).verdict == "pass"


def test_dark_frames_are_flagged_and_can_fail_a_check(bundle, own_leaves, measured):
    for path in own_leaves.glob("rust/*"):
        Image.open(path).point(lambda level: level // 10).save(path)
    result = api.check(bundle, frames=own_leaves, fps=0, max_flagged="20%")
    assert result.flagged == Counter(answer.rejected for answer in api.predict(bundle, own_leaves) if answer.rejected)
    assert result.flagged["dark"] == 10
    (reason,) = result.reasons
    assert re.fullmatch(r"Flagged frames: .*10 dark.* \(at most 20.0%\)", reason)
    assert f"{min(own_leaves.glob('rust/*'))}: dark" in check_page(result)
    assert rejudge(measured, {"max_flagged": 0.2}).verdict == "pass"
    assert rejudge(measured, {"max_flagged": 0.2}, flagged=None).verdict == "inconclusive"


def test_reference_inputs_are_not_cropped_a_second_time(own_bundle):
    with edit(own_bundle) as draft:
        draft.manifest.preprocessing.crop = 0.05
    assert api.check(own_bundle, fps=0).reference.differing == []


def test_a_model_that_misses_its_reference_outputs_fails(own_bundle):
    with edit(own_bundle) as draft:
        draft.write_array("reference/cpu.npy", np.roll(draft.read_array("reference/cpu.npy"), 1, axis=1))
    assert "Reference inputs" in edgebean("check", own_bundle, "--fps", 0, expect=1).stdout


def test_bad_input_is_never_a_pass_and_replaces_old_reports(bundle, own_leaves, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "half.json").write_text('{"format_version": 1, "time"')
    (own_leaves / "rust").rename(own_leaves / "-Rust")
    for options, message in [
        ({"frames": tmp_path / "empty"}, "has no frames"),
        ({"frames": own_leaves}, '"-Rust", which the model lacks'),
        ({"baseline": tmp_path / "gone"}, "does not exist"),
        ({"baseline": tmp_path / "half.json"}, "not a whole result"),
        ({"device": "ssh://-oProxyCommand=x"}, "is not a device"),
        ({"min_accuracy": 90}, "min_accuracy = 90"),
    ]:
        (tmp_path / "junit.xml").write_text("an earlier pass")
        with pytest.raises(InputError, match=message):
            api.check(bundle, junit=tmp_path / "junit.xml", **options)
        assert message in ElementTree.parse(tmp_path / "junit.xml").find(".//error").get("message")


def test_a_run_cut_short_is_never_a_pass(bundle, tmp_path):
    with subprocess.Popen(command("check", bundle, "--soak", 5, "--junit", tmp_path / "a.xml")) as process:
        wait_until((tmp_path / "a.xml").exists)
        process.kill()
    assert ElementTree.parse(tmp_path / "a.xml").find("testsuite").get("errors") == "1"


def test_limits_come_from_a_file_and_options(tmp_path):
    (tmp_path / "limits.toml").write_text('min_accuracy = "90%"\nmin_recall = 0.5\n[recall]\nrust = 0.95\n')
    limits = load_limits(tmp_path / "limits.toml", {"min_recall": "0.6"}, LABELS)
    assert limits.min_accuracy == 0.9
    assert limits.least_recalls(LABELS) == {"angular_spot": 0.6, "healthy": 0.6, "rust": 0.95}
    (tmp_path / "limits.toml").write_text("")
    with pytest.raises(InputError, match="sets no limit"):
        load_limits(tmp_path / "limits.toml", {}, LABELS)
    with pytest.raises(InputError, match='closest is "rust"'):
        load_limits(None, {"recall": {"Rust": 0.9}}, LABELS)


def test_agreement_is_demanded_by_default(measured):
    differing = [{"frame": "a.jpg", "host": "rust", "device": "healthy"}]
    assert rejudge(measured, agreement={"count": 100, "differing": differing}).verdict == "pass"
    assert rejudge(measured, agreement={"count": 99, "differing": differing}).verdict == "fail"


def test_a_limit_with_nothing_to_test_it_on_is_inconclusive(measured):
    assert rejudge(measured, {"min_accuracy": 0.1}, score=None).verdict == "inconclusive"
    assert rejudge(measured, {"max_paced_p99_ms": 1e6}).verdict == "inconclusive"


def test_throttling_in_a_soak_breaks_a_latency_limit(measured):
    windows = [
        SoakWindow(seconds=at, latency_ms={"p50": ms, "p90": ms, "p99": ms}, state=measured.after)
        for at, ms in enumerate([1, 1, 1, 9000])
    ]
    (reason,) = rejudge(measured, {"max_p50_ms": 5000}, soak=windows).reasons
    assert "after the soak" in reason


@pytest.mark.parametrize(("lost", "verdict"), [(2, "pass"), (4, "inconclusive"), (8, "fail")])
def test_paired_accuracy(measured, lost, verdict):
    comparison = Comparison(baseline="old", kind="bundle", correct={str(frame): True for frame in range(100)})
    correct = {str(frame): frame >= lost for frame in range(100)}
    assert rejudge(measured, comparison=comparison, correct=correct).verdict == verdict


@pytest.mark.parametrize("change", [{"unit": "another"}, {"power_mode": "7W"}])
def test_a_baseline_from_other_conditions_is_inconclusive_and_is_not_replaced(bundle, measured, tmp_path, change):
    stored = measured.model_copy(update={"device": measured.device.model_copy(update=change)}).model_dump_json()
    (tmp_path / "base.json").write_text(stored)
    done = edgebean(
        "check", bundle, "--fps", 0, "--baseline", "base.json", "--save", "base.json", cwd=tmp_path, expect=3
    )
    assert next(iter(change.values())) in done.stdout
    assert (tmp_path / "base.json").read_text() == stored


def test_a_stored_baseline_that_was_far_faster_fails(bundle, new_leaves, measured, tmp_path):
    instant = Timing.of([Block(preprocess=[1e-6], inference=[1e-6])] * 24)
    (tmp_path / "base.json").write_text(measured.model_copy(update={"tight": instant}).model_dump_json())
    result = api.check(bundle, frames=new_leaves, fps=0, baseline=tmp_path / "base.json")
    assert (result.verdict, len(result.reasons)) == ("fail", 2)


def test_users_text_stays_text_in_every_report(measured):
    hostile = "<b>|*x*\x01\n"
    texts = {"bundle": hostile, "address": hostile, "left_out": {hostile: "training"}}
    result = rejudge(measured, **texts, score=score([hostile, "=1+1"], np.arange(2), np.arange(2)))
    assert "=1+1 100.0%" in ci.markdown(result)
    assert "<b>" not in ci.markdown(result)
    assert "<b>" not in check_page(result)
    assert r"- \<b\>\|\*x\*  : used in training" in ci.markdown(result)
    assert (
        ElementTree.fromstring(ci.junit(result.outcomes, hostile)).find(".//testcase").get("classname") == "<b>|*x*  "
    )


@pytest.mark.parametrize(("machine_slows", "code"), [(False, 1), (True, 0)])
def test_the_trend_sees_creep_that_each_step_hides(measured, tmp_path, machine_slows, code):
    for step in range(8):
        factor = 1.03**step
        changes = {
            "time": measured.time.replace(year=2020 + step, day=1),
            "latency_ms": measured.latency_ms.model_copy(update={"p50": factor}),
            "yardstick_ms": [factor if machine_slows else 1.0],
        }
        (tmp_path / f"{9 - step}.json").write_text(measured.model_copy(update=changes).model_dump_json())
    assert "+15.9%" in edgebean("trend", tmp_path, "--report", tmp_path / "trend.html", expect=code).stdout
    assert "<img" in (tmp_path / "trend.html").read_text()


def test_copies_of_a_frame_count_once(bundle, own_leaves):
    for number in range(5):
        shutil.copy(next(own_leaves.glob("rust/syn*")), own_leaves / f"rust/copy{number}.jpg")
    assert api.check(bundle, frames=own_leaves, fps=0).score.count == 30


def test_a_burst_of_one_leaf_counts_once(bundle, own_leaves, measured):
    leaf = Image.open(min(own_leaves.glob("rust/*")))
    for number in range(1, 21):
        shaken = leaf.rotate(number % 3, translate=(number % 5, -(number % 4)), resample=Image.Resampling.BILINEAR)
        shaken.save(own_leaves / f"rust/z{number:02}.jpg")
    result = api.check(bundle, frames=own_leaves, fps=0)
    assert (result.agreement.count, result.repeats, result.correct) == (50, 20, measured.correct)
    assert "20 more frames repeat a scene" in ci.markdown(result)


def test_a_frame_that_is_like_a_training_photo_beside_it_is_not_scored(bundle, leaves, own_leaves):
    splits = Ledger.of(Bundle(bundle)).splits
    seen = next(path for path in sorted(leaves.glob("rust/*")) if splits[sha256_of(path)] == "train")
    shutil.copy(seen, own_leaves / "rust/seen.jpg")
    ImageOps.mirror(Image.open(seen)).save(own_leaves / "rust/mirrored.png")
    result = api.check(bundle, frames=own_leaves, fps=0)
    assert (result.score.count, list(result.left_out.values())) == (30, ["training"] * 2)
