"""The names of a model's outputs, from the forms that people keep them in."""

import csv
import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgebean.data.folders import label_text, scan
from edgebean.errors import InputError
from edgebean.settings import read_text

NAME_HEADINGS = re.compile(r"(class|label|category)(e?s)?([ _]?names?)?|names?", re.IGNORECASE)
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
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.")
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
        return _by_number([(str(key), str(name)) for key, name in value.items()], source)
    if not isinstance(value, list | tuple) or not all(isinstance(name, str | int) for name in value):
        raise InputError(f'{source} holds no list of labels. Write it as ["first", "second"].')
    return [str(name) for name in value]


def _from_lines(text: str, path: Path) -> list[str]:
    lines = [line.strip() for line in text.splitlines() if line.strip(" \t,;") and not line.lstrip().startswith("#")]
    # A name may hold commas, as ImageNet's do, so they part columns only beside a column of numbers or on a lone line.
    for delimiter in "\t;,":
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
        rows = [[cell for cell in row if cell] for row in rows]
        if len(rows) == 1 and len(rows[0]) > 1:
            return rows[0]
        body = rows[1:] if rows and any(map(NAME_HEADINGS.fullmatch, rows[0])) else rows
        if body and all(len(row) > 1 and any(map(str.isdecimal, row)) for row in body):
            if any(len(row) > 2 for row in body):
                raise InputError(f"{path} has more than two columns. Keep the number and the name. {FORMS}")
            return _by_number([(row[0], row[1]) for row in body], path)
    names = [re.sub(r"""^(["'])(.*)\1$""", r"\2", line.rstrip(",;")) for line in lines]
    if names and NAME_HEADINGS.fullmatch(names[0]):
        del names[0]
    numbered = [match for name in names if (match := NUMBERED.fullmatch(name))]
    return _by_number([(match[1], match[2]) for match in numbered], path) if len(numbered) == len(names) else names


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
    labels = [label_text(name.strip()) for name in names]
    if not labels or not all(labels):
        raise InputError(f"{source}: a label is empty. {FORMS}")
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise InputError(f'{source}: "{repeated[0]}" is there twice. Give each output a name of its own.')
    return labels
