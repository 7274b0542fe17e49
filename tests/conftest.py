import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from edgebean import api
from edgebean.data.synthetic import draw_dataset
from tests.fake_board import run_board
from tests.fake_phone import run_phone
from tests.helpers import TINY
from tests.loopback import run_sshd

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["EDGEBEAN_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["EDGEBEAN_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("EDGEBEAN_TEST_DATA"):
        pytest.skip("EDGEBEAN_TEST_DATA is not set")
    return Path(os.environ["EDGEBEAN_TEST_DATA"])


@pytest.fixture(scope="session")
def leaves(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "leaves"
    draw_dataset(folder, 40, side=160)
    return folder


@pytest.fixture(scope="session")
def new_leaves(tmp_path_factory):
    """Leaves that no shared bundle has seen."""
    folder = tmp_path_factory.mktemp("data") / "new"
    draw_dataset(folder, 10, seed=1, side=160)
    return folder


@pytest.fixture(scope="session")
def bundle(leaves, tmp_path_factory):
    """Shared: a test that changes a bundle takes `own_bundle`."""
    path = tmp_path_factory.mktemp("bundle") / "beans"
    api.build(leaves, path, **{**TINY, "epochs": 14, "qat_epochs": 2})
    return path


@pytest.fixture
def own_bundle(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "beans")


@pytest.fixture
def own_leaves(new_leaves, tmp_path):
    return shutil.copytree(new_leaves, tmp_path / "leaves")


@pytest.fixture
def board(tmp_path_factory, monkeypatch):
    with run_sshd(tmp_path_factory.mktemp("board")) as running:
        for name, value in running.environment().items():
            monkeypatch.setenv(name, value)
        yield running


@pytest.fixture(scope="session")
def jetson_bundle(leaves, tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "jetson"
    api.build(leaves, path, targets=["jetson-nano", "jetson-orin-nano"], **{**TINY, "epochs": 14})
    return path


@pytest.fixture
def make_board(tmp_path_factory, monkeypatch):
    """Fake boards that share their keys, with a host whose cache of engines is empty."""
    boards = []
    monkeypatch.setenv("EDGEBEAN_CACHE", str(tmp_path_factory.mktemp("cache")))
    with ExitStack() as stack:

        def make(*kind):
            folder = tmp_path_factory.mktemp("board")
            boards.append(stack.enter_context(run_board(folder, *kind, keys_of=next(iter(boards), None))))
            for name, value in boards[0].environment().items():
                monkeypatch.setenv(name, value)
            return boards[-1]

        yield make


@pytest.fixture(scope="session")
def phone_bundle(bundle, leaves, tmp_path_factory):
    path = shutil.copytree(bundle, tmp_path_factory.mktemp("bundle") / "phone")
    api.compress(path, leaves, targets=["snapdragon-888"])
    api.compile(path, targets=["snapdragon-888", "android-cpu"], data=leaves)
    return path


@pytest.fixture
def phone(tmp_path_factory, monkeypatch):
    with run_phone(tmp_path_factory.mktemp("phone"), monkeypatch) as running:
        yield running


def pytest_addoption(parser):
    parser.addoption(
        "--device", help="Run tests/test_backends.py on this real device, such as ssh://orin or adb://SERIAL."
    )
    parser.addoption("--target", help="The target for --device, where its chip does not tell: nvidia-gpu, say.")
