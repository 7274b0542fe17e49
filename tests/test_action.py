import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT


@pytest.mark.parametrize(
    ("limits", "allowed", "code", "verdict"),
    [
        ("min_accuracy = 0.5", "false", 3, "inconclusive"),
        ("min_accuracy = 0.5", "true", 0, "inconclusive"),
        ("max_memory_mb = 1", "true", 1, "fail"),
    ],
)
def test_the_action_fails_on_inconclusive_unless_told_otherwise(bundle, tmp_path, limits, allowed, code, verdict):
    (tmp_path / "-my $(limits).toml").write_text(limits)
    inputs = {
        "BUNDLE": str(bundle),
        "LIMITS": "-my $(limits).toml",
        "REPORTS": "the reports",
        "ALLOW_INCONCLUSIVE": allowed,
    }
    runner = {
        "GITHUB_OUTPUT": "output",
        "GITHUB_STEP_SUMMARY": "summary",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    assert subprocess.run([ROOT / "scripts/action"], cwd=tmp_path, env=os.environ | inputs | runner).returncode == code
    assert (tmp_path / "output").read_text() == f"verdict={verdict}\n"
    assert f"check: {verdict}" in (tmp_path / "summary").read_text()
