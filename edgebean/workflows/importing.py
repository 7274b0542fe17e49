"""`import`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm

from edgebean.bundle.reading import Bundle
from edgebean.bundle.writing import edit
from edgebean.errors import InputError, closest
from edgebean.importing.checkpoints import checkpoint_source
from edgebean.importing.hub import download, folder_source
from edgebean.importing.labels import read_labels
from edgebean.importing.onnx_file import onnx_source
from edgebean.importing.source import NORMALIZATIONS, Source
from edgebean.importing.step import Input, import_source
from edgebean.settings import validate

KERAS_SUFFIXES = (".h5", ".hdf5", ".keras", ".pb", ".tflite")
FILE_SUFFIXES = (".onnx", ".pt", ".pth", ".tar", ".ckpt", ".bin", ".safetensors", *KERAS_SUFFIXES)
HUB_NAME = re.compile(r"(?:hf[-_]hub:|https://huggingface\.co/)?(\w[\w.-]*/\w[\w.-]*)")


def import_model(
    model: str | Path,
    out: str | Path,
    *,
    architecture: str | None = None,
    labels: str | Path | Sequence[str] | None = None,
    size: int | None = None,
    crop: float | None = None,
    normalize: str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool | None = None,
) -> Bundle:
    """Make a bundle of a checkpoint, an ONNX file, a Hugging Face folder, or a timm or Hub name.

    The options override what the model's files say. `crop=0` stretches the whole picture.
    """
    names = None if labels is None else read_labels(labels)
    given = _preprocessing(normalize, size=size, crop=crop, mean=mean, std=std, bgr=bgr)
    if Path(model).resolve() == Path(out).resolve():
        raise InputError("--out is the model itself. Give a new folder.")
    with edit(out, create=True) as draft:
        source = _open(model, architecture)
        # A bundle is passed around, so it names the file and not the folders above it.
        name = Path(model).resolve().name if Path(model).exists() else str(model)
        import_source(draft, source, name, *_settle(source, name, names or source.labels, source.known | given))
    return Bundle(out)


def _open(model: str | Path, architecture: str | None) -> Source:
    path, name = Path(model), str(model)
    suffix = path.suffix.lower()
    if suffix in KERAS_SUFFIXES:
        raise InputError(
            f"{path} is a Keras or TensorFlow file. Write it as ONNX, and import that:\n"
            '  model.export("model.onnx", format="onnx") in Keras 3, or `python -m tf2onnx.convert`'
        )
    if path.is_file() and suffix != ".onnx":
        return checkpoint_source(path, architecture)
    if architecture and (path.exists() or suffix not in FILE_SUFFIXES):
        raise InputError(f"--architecture is for a file of weights, and {model} is none. Leave it out.")
    if path.exists():
        return folder_source(path) if path.is_dir() else onnx_source(path)
    if timm.is_model(name) and "/" not in name and suffix not in FILE_SUFFIXES:
        known = timm.list_pretrained(f"{name.split('.')[0]}.*")
        if name not in known:
            raise InputError(f'Name the weights of "{name}". timm has: {", ".join(known) or "none"}.')
        return folder_source(download(f"timm/{name}"))
    # A mistyped path is not sent to the Hub.
    if (match := HUB_NAME.fullmatch(name)) and suffix not in FILE_SUFFIXES and not path.parent.is_dir():
        return folder_source(download(match[1]))
    raise InputError(
        f"There is no file or folder {model}.{closest(name, timm.list_pretrained())}\n"
        "Give a checkpoint, an ONNX file, a model's folder, a timm name or a Hub name such as microsoft/resnet-50."
    )


def _preprocessing(normalize: str | None, **options: Any) -> dict[str, Any]:
    if normalize is not None and normalize not in NORMALIZATIONS:
        raise InputError(f'There is no normalization "{normalize}". Choose one of {", ".join(NORMALIZATIONS)}.')
    given = {key: value for key, value in options.items() if value is not None}
    for key in given.keys() & {"mean", "std"}:
        given[key] = tuple(given[key]) * (3 if len(given[key]) == 1 else 1)
        if len(given[key]) != 3 or not all(0 < value <= 1 or (value == 0 and key == "mean") for value in given[key]):
            raise InputError(
                f"--{key} takes one number or three, for pixels from 0 to 1. Divide those for 0 to 255 by 255."
            )
    if given.get("crop") == 0:
        given["crop"] = None
    return ({"bgr": False} | NORMALIZATIONS[normalize] if normalize else {}) | given


def _settle(source: Source, name: str, labels: list[str] | None, known: dict[str, Any]) -> tuple[list[str], Input]:
    """A wrong guess would give wrong answers in silence, so ask for all that is missing, at once."""
    if source.classes < 2:
        raise InputError(
            f"{name} has {source.classes} outputs, so it is no classifier of two or more classes.\n"
            "Import a fine-tuned model, or name this one as the `backbone` of `edgebean build`."
        )
    needs = []
    if "size" not in known:
        needs.append("--size: the side of its input, in pixels")
    if not known.keys() >= {"mean", "std"}:
        needs.append(f"--normalize ({', '.join(NORMALIZATIONS)}), or --mean and --std: how its pixels were scaled")
    hint = f"\n{source.hint}" if needs and source.hint else ""
    if labels is None:
        needs.insert(0, f"--labels: its {source.classes} classes in order, as a,b,c, a file, or its training folder")
    if labels is None or needs:
        raise InputError(f"{name} does not say all that is needed to run it. Add:\n  " + "\n  ".join(needs) + hint)
    if len(labels) != source.classes:
        shown = ", ".join(f'"{label}"' for label in labels[:5]) + ", ..." * (len(labels) > 5)
        raise InputError(
            f"{name} has {source.classes} classes, but there are {len(labels)} labels: {shown}.\n"
            "Give --labels one name for each of its outputs, in their order."
        )
    return labels, validate(Input, known, "The preprocessing")
