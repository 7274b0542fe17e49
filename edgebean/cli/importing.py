"""The `import` command."""

import shlex
from typing import Annotated

import typer
from typer import Argument, Option

from edgebean import api
from edgebean.cli.app import Json, Out, app


@app.command("import")
def import_(
    model: Annotated[str, Argument(help="A checkpoint, an ONNX file, a Hugging Face folder, or a timm or Hub name.")],
    out: Out,
    architecture: Annotated[
        str | None, Option("--architecture", "--arch", help="A checkpoint's model in timm or torchvision.")
    ] = None,
    labels: Annotated[
        str | None, Option(help="The classes in order: a,b,c, a text, CSV or JSON file, or the training folder.")
    ] = None,
    size: Annotated[int | None, Option(help="The input's side, in pixels.")] = None,
    crop: Annotated[
        float | None, Option(help="Take this share of the shorter side, from the centre. 0 stretches the picture.")
    ] = None,
    normalize: Annotated[str | None, Option(help="imagenet, -1..1, 0..1, 0..255 or caffe.")] = None,
    mean: Annotated[str | None, Option(metavar="R,G,B", help="Taken from pixels that run from 0 to 1.")] = None,
    std: Annotated[str | None, Option(metavar="R,G,B", help="What they are then divided by.")] = None,
    bgr: Annotated[bool | None, Option("--bgr/--rgb", help="The model's colour order.")] = None,
    as_json: Json = False,
) -> None:
    """Take in a model that was trained elsewhere, and prove that it answers the same."""
    manifest = api.import_model(
        model,
        out,
        architecture=architecture,
        labels=labels,
        size=size,
        crop=crop,
        normalize=normalize,
        mean=_numbers(mean),
        std=_numbers(std),
        bgr=bgr,
    ).manifest
    if as_json:
        print(manifest.model_dump_json())
        return
    record, picture = manifest.imported or {}, manifest.preprocessing
    framing = f"the central {picture.crop:.1%} of a picture" if picture.crop else "the whole picture, stretched"
    print(
        f"Imported {record['source']} ({record['library']}), with {len(manifest.labels)} classes: "
        + ", ".join(manifest.labels[:6])
        + ", ..." * (len(manifest.labels) > 6),
        f"It takes {framing}, at {picture.size} pixels.",
        f"On {record['proof']['pictures']} test pictures its scores match the source's to "
        f"{record['proof']['largest_gap']:.0e} of the largest.",
        "It can be fine-tuned in INT8, not only calibrated.",
        f"Next: edgebean compress {shlex.quote(str(out))} DATA",
        sep="\n",
    )


def _numbers(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        raise typer.BadParameter(f"{text} is not a list of numbers such as 0.485,0.456,0.406.") from None
