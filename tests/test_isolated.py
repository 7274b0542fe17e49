"""Runs tests/isolated/ with no network and with mounts of its own, in one process that imports torch once."""

import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT, TINY

UNSHARE = ["unshare", "--map-root-user", "--net", "--mount"]


def test_the_manual_and_the_faults_with_no_network():
    from edgebean.train.network import create_network
    from edgebean.train.recipe import load_recipe

    # The one download, so that what follows needs none.
    create_network(load_recipe(None, TINY), 2, pretrained=True)
    inner = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "tests/isolated/manual.py"]
    if subprocess.run(["env", *UNSHARE, "true"]).returncode:
        subprocess.run(inner, cwd=ROOT, check=True)
        pytest.skip("the manual's commands ran, but this system allows no namespaces")
    # A proxy or an offline switch would hide a connection.
    variables = {name: value for name, value in os.environ.items() if not name.upper().endswith(("_PROXY", "_OFFLINE"))}
    # Whatever still asks for weights meets the namespace's own loopback, which is down.
    variables |= {"EDGEBEAN_TEST_ISOLATED": "1", "HF_ENDPOINT": "http://127.0.0.1:8999"}
    subprocess.run([*UNSHARE, *inner, "tests/isolated/faults.py"], cwd=ROOT, env=variables, check=True)
