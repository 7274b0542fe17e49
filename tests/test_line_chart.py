import base64
from xml.etree import ElementTree

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgebean.report.line_chart import Axis, Line, line_chart


@given(
    st.lists(st.integers(-(10**9), 10**9)), st.sampled_from([1e-6, 1]), st.sampled_from(["amount", "count", "share"])
)
def test_a_few_ticks_span_any_values(numbers, unit, kind):
    values = np.array(numbers, float) * unit
    ticks = Axis("", kind).ticks(values)
    assert 2 <= len(ticks) <= 9
    assert ticks[0] - 1e-9 <= values.min(initial=0) <= values.max(initial=0) <= ticks[-1] + 1e-9


def test_points_land_on_their_ticks_and_names_stay_text():
    address = line_chart(Axis("run"), Axis("ms"), [Line("<b>", [0, 3, 6], [0, np.nan, 3])], ("limit", 1.5))
    svg = ElementTree.fromstring(base64.b64decode(address.partition(",")[2]))
    assert svg.find("{*}polyline").get("points") == "70.0,300.0 500.0,40.0"
    assert svg.find("{*}path[@stroke='firebrick']").get("d") == "M70 170.0H500"
    assert svg.find("{*}text/{*}tspan").text == "● <b>"
