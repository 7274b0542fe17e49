import os
import re
from pathlib import Path

import pytest

from edgebean.evaluate import step
from edgebean.evaluate.effort import effort_for


class Attempts:
    """With no route at all, the kernel counts every try at a connection or a name, by any process or library."""

    def __init__(self):
        self._counted = 0

    def take(self):
        names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
        version_6 = "".join(path.read_text() for path in Path("/proc/net").glob("snmp6"))
        counts = [values[names.index("OutNoRoutes")], *re.findall(r"Ip6OutNoRoutes\s+(\d+)", version_6)]
        earlier, self._counted = self._counted, sum(map(int, counts))
        return self._counted - earlier


@pytest.fixture(scope="session")
def attempts():
    return Attempts()


@pytest.fixture(autouse=True)
def no_connections(attempts):
    yield
    if os.environ.get("EDGEBEAN_TEST_ISOLATED"):
        assert attempts.take() == 0, "something tried to connect"


@pytest.fixture(scope="session", autouse=True)
def brief_attacks():
    """Attacks would take most of the time of these many tiny builds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(step, "effort_for", lambda weight, thorough, sample: effort_for(weight, thorough, 2))
        yield
