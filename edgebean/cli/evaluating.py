"""The `evaluate` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from edgebean import api
from edgebean.cli import render
from edgebean.cli.app import BundlePath, Json, Skip, app
from edgebean.errors import QualityError


def fraction(text: str) -> float:
    from edgebean.settings import read_fraction

    try:
        return read_fraction(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


@app.command()
def evaluate(
    bundle: BundlePath,
    data: Annotated[Path, Argument(help="Class folders. Of a data set with splits, the test split is used.")],
    target: Annotated[str, Option(help="Which target's file to score.")] = "cpu",
    split: Annotated[str | None, Option(help="Use this split of DATA: val or test.")] = None,
    unrelated: Annotated[Path | None, Option(metavar="DIR", help="Photos with no leaf, to test rejection.")] = None,
    epsilon: Annotated[
        float | None, Option(parser=fraction, metavar="E", help="Attack at this one strength, such as 4/255.")
    ] = None,
    thorough: Annotated[bool, Option("--thorough", help="Attack for longer, and take more photos.")] = False,
    sample: Annotated[int | None, Option(metavar="N", help="Attack and corrupt N photos, however slow.")] = None,
    skip_unreadable: Skip = False,
    as_json: Json = False,
) -> None:
    """Score, attack and corrupt the shipped file beside float, and write report.html."""
    result = api.evaluate(
        bundle,
        data,
        target=target,
        split=split,
        unrelated=unrelated,
        epsilon=epsilon,
        thorough=thorough,
        sample=sample,
        skip_unreadable=skip_unreadable,
    )
    if as_json:
        print(result.model_dump_json())
    else:
        render.evaluations([result], bundle)
    if result.reasons:
        raise typer.Exit(QualityError.exit_code)
