"""The shell blocks of the README and the docs, on drawn leaves with a tiny recipe. CONTRIBUTING.md has the rules."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from edgebean import api
from edgebean.cli import app
from edgebean.data.synthetic import draw_dataset
from edgebean.errors import QualityError
from edgebean.settings import read_toml
from edgebean.train import recipe
from tests.drawing import draw_noise
from tests.helpers import ROOT, TINY, slideshow

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?:<!-- (?P<note>[^\n]*) -->\n+)?```(?P<language>\w*)\n(?P<text>.*?)^```", re.M | re.S)
RENAMED = {"angular_spot": "angular_leaf_spot", "rust": "bean_rust"}
# A tiny model may fail a verdict.
VERDICTS = {"check": (0, 1, 3), "evaluate": (0, 1), "trend": (0, 1)}


class Parsed(Exception):
    pass


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    recipes = shutil.copytree(recipe.RECIPES, tmp_path_factory.mktemp("tiny") / "recipes")
    values = read_toml(recipes / "default.toml") | TINY | {"stages": 2, "size": 32}
    (recipes / "default.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipe, "RECIPES", recipes)
        for name in ("train_epochs", "fine_tune_epochs"):
            patch.setattr(recipe.Recipe, name, lambda *_: 1)
        yield


@pytest.fixture(scope="module")
def workplace(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    counts = {"photos": 12, "frames": 2, "new-frames": 2, "ibean/train": 8, "ibean/val": 2, "ibean/test": 2, "field": 2}
    for seed, (name, count) in enumerate(counts.items()):
        draw_dataset(folder / name, count, seed, side=96)
        for drawn, label in RENAMED.items():
            (folder / name / drawn).rename(folder / name / label)
    for number, photo in enumerate(list(folder.glob("field/*/*"))):
        photo.rename(folder / f"field/{number}.jpg")
    draw_noise(folder / "not-leaves", 12)
    shutil.copy(folder / "field/0.jpg", folder / "photo.jpg")
    slideshow(folder / "field", folder / "clip.mp4")
    shutil.make_archive(folder / "photos", "zip", folder / "photos")
    rows = (f"{photo.relative_to(folder)},{photo.parent.name}\n" for photo in folder.glob("photos/*/*"))
    (folder / "labels.csv").write_text("path,label\n" + "".join(rows))
    api.build(folder / "photos", folder / "beans")
    shutil.copytree(folder / "beans", folder / "old-beans")
    return folder


def commands_in(text):
    for line in text.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] == ["edgebean"]:
            yield words[1:]


def parse(words):
    """The command gets as far as its call of the API."""

    def stop(*_, **__):
        raise Parsed

    with pytest.MonkeyPatch.context() as patch:
        for name in api.__all__:
            patch.setitem(vars(api), name, stop)
        result = CliRunner().invoke(app, words)
    assert isinstance(result.exception, Parsed), f"edgebean {shlex.join(words)}\n{result.output}{result.exception!r}"


def run(words):
    result = CliRunner().invoke(app, words)
    crashed = result.exception and not isinstance(result.exception, SystemExit | QualityError)
    assert not crashed, f"edgebean {shlex.join(words)}\n{result.exception!r}"
    assert result.exit_code in VERDICTS.get(words[0], (0,)), f"edgebean {shlex.join(words)}\n{result.output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_run(page, workplace, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workplace, tmp_path / "work"))
    for block in BLOCK.finditer(page.read_text()):
        note = block["note"] or ""
        if note.startswith("file: "):
            Path(note.removeprefix("file: ")).write_text(block["text"])
        for words in commands_in(block["text"]) if block["language"] == "sh" else ():
            needs_more = note.startswith("not run") or any("://" in word for word in words)
            (parse if needs_more else run)(words)


def test_the_links_lead_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CONTRIBUTING.md"]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
            target = page.parent / file if file else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor and target.exists() else []
            anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


def test_a_wrong_option_would_be_caught():
    for attempt in (parse, run):
        with pytest.raises(AssertionError, match="No such option"):
            attempt(["check", "beans", "--frame-rate", "5"])
