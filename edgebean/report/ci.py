"""A check as JUnit XML and as Markdown."""

import re
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree

from edgebean.check.result import CheckResult, Outcome
from edgebean.report.summary import LATENCY_HEADER, facts, latency_rows, named_frames

JUNIT_TAGS = {"fail": "failure", "inconclusive": "error", "unchecked": "skipped"}
MOST_NAMED_FRAMES = 20


def junit(outcomes: Sequence[Outcome], device: str) -> bytes:
    tags = [JUNIT_TAGS.get(outcome.status) for outcome in outcomes]
    counts = {
        "tests": len(tags),
        "failures": tags.count("failure"),
        "errors": tags.count("error"),
        "skipped": tags.count("skipped"),
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", {key: str(count) for key, count in counts.items()}, name="edgebean check"
    )
    for outcome, tag in zip(outcomes, tags, strict=True):
        case = ElementTree.SubElement(suite, "testcase", classname=_printable(device), name=_printable(outcome.name))
        if tag:
            ElementTree.SubElement(case, tag, message=_printable(outcome.detail))
        else:
            ElementTree.SubElement(case, "system-out").text = _printable(outcome.detail)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def markdown(result: CheckResult) -> str:
    parts = [
        f"## edgebean check: {result.verdict}",
        _table(("Check", "Result", "Detail"), ((each.name, each.status, each.detail) for each in result.outcomes)),
        _table(LATENCY_HEADER, latency_rows(result)),
        _table(("About", ""), facts(result)),
    ]
    for heading, lines in named_frames(result).items():
        parts += [f"### {heading}", "\n".join(f"- {escape(line)}" for line in lines[:MOST_NAMED_FRAMES])]
    return "\n\n".join(parts) + "\n"


def escape(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"([\\`*_\[\]<>|~&$#!@])", r"\\\1", _printable(text))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(escape, line))} |" for line in lines)


def _printable(text: str) -> str:
    # XML has no way to write a control character, and a line break would end a Markdown row.
    return re.sub("[\x00-\x1f\ud800-\udfff\ufffe\uffff]", " ", text)
