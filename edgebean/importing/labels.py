"""The names of a model's outputs, from the forms that people keep them in."""

import csv
import json
import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from edgebean.data.folders import label_text, scan
from edgebean.errors import InputError
from edgebean.settings import read_text

NAME_HEADING = re.compile(r"(class|label|category)(e?s)?([ _]?names?)?|names?", re.IGNORECASE)
NUMBER_HEADING = re.compile(r"((class|label)[ _]?)?(index|idx|id|number)", re.IGNORECASE)
NUMBER = re.compile(r"\d+(\.0+)?")
NUMBERED = re.compile(r"(\d+)(?:\s*[:.)=]\s*|\s+)(\S.*)")
PLACEHOLDER = re.compile(r"LABEL_\d+")
FORMS = "Write one name a line, in the order of the model's outputs."


def read_labels(given: str | Path | Sequence[str]) -> list[str]:
    """From a list, names with commas between, a text, CSV or JSON file, or the class folders of a data set."""
    if not isinstance(given, str | Path):
        return _checked(given, "The labels")
    path = Path(given)
    if isinstance(given, str) and "," in given and (len(given) > 255 or not path.exists()):
        return _checked(given.split(","), "--labels")
    if path.is_dir():
        # torchvision and Keras both number class folders in this order.
        return _checked(sorted({label for split in scan(path).classes.values() for label in split}), path)
    text = read_text(path).strip()
    if "\0" in text:
        raise InputError(f"{path} is not text. {FORMS}")
    if path.suffix.lower() != ".json" and not text.startswith(("{", '["', "[\n")):
        return _checked(_from_lines(text, path), path)
    try:
        return _checked(_from_json(json.loads(text), path), path)
    except json.JSONDecodeError as error:
        raise InputError(f'{path} is not valid JSON: {error}. Write it as ["first", "second"].') from None


def stored_labels(stored: Any) -> list[str] | None:
    """The names that a model's own files give, unless they are placeholders or cannot be read."""
    try:
        names = [label_text(name) for name in _from_json(stored, "")]
    except InputError:
        return None
    if not all(names) or all(map(PLACEHOLDER.fullmatch, names)):
        return None
    # ImageNet has two classes called "crane".
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({number})" for number, name in enumerate(names)]


def _from_json(value: Any, source: object) -> list[str]:
    if isinstance(value, dict):
        for key in ("id2label", "label_names", "class_names", "labels", "classes", "names"):
            if isinstance(value.get(key), dict | list):
                return _from_json(value[key], source)
        return _by_number(list(zip(map(str, value), _from_json(list(value.values()), source), strict=True)), source)
    if not isinstance(value, list | tuple) or not all(isinstance(name, str | int) for name in value):
        raise InputError(f'{source} holds no list of labels. Write it as ["first", "second"].')
    return [str(name) for name in value]


def _from_lines(text: str, path: Path) -> list[str]:
    lines = [line for line in text.splitlines() if line.strip(" \t,;") and not line.lstrip().startswith(("#", "```"))]
    # A name may hold commas, as ImageNet's do, so they part columns only in a table or on a lone line.
    for delimiter in "\t;,":
        table = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in table]
        if len(rows) == 1 and len(rows[0]) > 1 and not any(map(NAME_HEADING.fullmatch, rows[0])):
            return [cell for cell in rows[0] if cell]
        if names := _from_table(rows, path):
            return names
    names = [re.sub(r"""^(["'])(.*)\1$""", r"\2", line.strip(" \t,;")) for line in lines]
    if names and NAME_HEADING.fullmatch(names[0]):
        del names[0]
    numbered = [match for name in names if (match := NUMBERED.fullmatch(name))]
    return _by_number([(match[1], match[2]) for match in numbered], path) if len(numbered) == len(names) else names


def _from_table(rows: list[list[str]], path: Path) -> list[str] | None:
    """None unless it has several columns, and either a heading for the names or a column of numbers."""
    start = next((n for n, row in enumerate(rows) if len(row) > 1 and any(map(NAME_HEADING.fullmatch, row))), -1)
    headings, body = rows[start] if start >= 0 else [], rows[start + 1 :]
    columns = [(heading, cells) for heading, *cells in zip_longest(headings, *body, fillvalue="") if any(cells)]
    numbers = [column for column in columns if all(map(NUMBER.fullmatch, column[1]))]
    names = [column for column in columns if column not in numbers]
    if not headings and not (numbers and names):
        return None
    if len(names) > 1:
        names = [column for column in names if NAME_HEADING.fullmatch(column[0])]
    if len(names) != 1 or (len(numbers) > 1 and not any(NUMBER_HEADING.fullmatch(each[0]) for each in numbers)):
        raise InputError(f'{path} needs one column of names, headed "label", and at most one of numbers. {FORMS}')
    if not numbers:
        return names[0][1]
    _, order = max(numbers, key=lambda column: bool(NUMBER_HEADING.fullmatch(column[0])))
    return _by_number([(number.split(".")[0], name) for number, name in zip(order, names[0][1], strict=True)], path)


def _by_number(pairs: Sequence[tuple[str, str]], source: object) -> list[str]:
    """Each pair is a number and a name, either way round. Numbers count from 0 or 1."""
    for ordered in (pairs, [(number, name) for name, number in pairs]):
        if all(number.isdecimal() for number, _ in ordered):
            names = {int(number): name for number, name in ordered}
            first = min(1, *names) if names else 0
            if sorted(names) == list(range(first, first + len(pairs))):
                return [names[number] for number in sorted(names)]
    raise InputError(f"{source} must number its labels 0, 1, 2 and so on, with no gap or repeat. {FORMS}")


def _checked(names: Sequence[str], source: object) -> list[str]:
    labels = [label_text(name.replace("\N{NO-BREAK SPACE}", " ").strip()) for name in names]
    if not labels or not all(labels):
        raise InputError(f"{source}: a label is empty. {FORMS}")
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise InputError(f'{source}: "{repeated[0]}" is there twice. Give each output a name of its own.')
    return labels
