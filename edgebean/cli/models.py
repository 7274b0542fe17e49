"""The commands that make a model and use it on this host."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from edgebean import api
from edgebean.cli import render
from edgebean.cli.app import BundlePath, Json, Out, Skip, app
from edgebean.cli.devices import Aars
from edgebean.cli.training_options import Data, RecipeName, Seed, Settings, overrides
from edgebean.errors import InputError, QualityError

Targets = Annotated[list[str] | None, Option("--target", help="A name from `edgebean targets`, or a profile file.")]
From = Annotated[Path | None, Option("--from", help="Start from this bundle's weights, and keep its splits.")]
Teacher = Annotated[str | None, Option(help="Learn from this bundle, or from this pretrained timm backbone.")]
Unlabelled = Annotated[list[Path] | None, Option(help="Photos or videos with no labels, for the teacher to label.")]
Unrelated = Annotated[Path | None, Option(help='Photos with no leaf, which become the class "unrelated".')]
Backbone = Annotated[str | None, Option(help="Any timm model.")]
Stages = Annotated[int | None, Option(help="Cut the backbone after this many stages; 0 keeps it whole.")]
Size = Annotated[int | None, Option(help="The input's side, in pixels.")]
Epochs = Annotated[int | None, Option(help="Epochs of float training.")]
QatEpochs = Annotated[int | None, Option(help="Epochs of quantization-aware training.")]
Calibration = Annotated[str | None, Option(help="A calibration preset's name, or a TOML file.")]
Frames = Annotated[Path | None, Option(help="Camera frames to calibrate on as well.")]
Ptq = Annotated[bool, Option("--ptq", help="Calibrate only, with no fine-tuning.")]


@app.command()
def build(
    data: Data,
    out: Out,
    target: Targets = None,
    recipe: RecipeName = None,
    start_from: From = None,
    teacher: Teacher = None,
    unlabelled: Unlabelled = None,
    unrelated: Unrelated = None,
    seed: Seed = None,
    backbone: Backbone = None,
    stages: Stages = None,
    size: Size = None,
    epochs: Epochs = None,
    qat_epochs: QatEpochs = None,
    calibration: Calibration = None,
    frames: Frames = None,
    ptq: Ptq = False,
    budget_ms: Annotated[float | None, Option(help="Search for the best model that is this fast.")] = None,
    device: Annotated[str | None, Option(help="Where --budget-ms is timed. By default, on this machine.")] = None,
    search_minutes: Annotated[float | None, Option(help="The search's time limit. By default, 30.")] = None,
    settings: Settings = None,
    skip_unreadable: Skip = False,
    as_json: Json = False,
) -> None:
    """Train, compress, compile and evaluate: photos in, a bundle out."""
    options = overrides(
        settings,
        teacher=teacher,
        seed=seed,
        backbone=backbone,
        stages=stages,
        size=size,
        epochs=epochs,
        qat_epochs=qat_epochs,
        calibration=calibration,
    )
    results = api.build(
        data,
        out,
        targets=target or (),
        recipe=recipe,
        start_from=start_from,
        unlabelled=unlabelled or (),
        unrelated=unrelated,
        frames=frames,
        ptq=ptq,
        budget_ms=budget_ms,
        device=device,
        search_minutes=search_minutes,
        skip_unreadable=skip_unreadable,
        **options,
    )
    if as_json:
        first, *others = (result.model_dump() for result in results)
        print(json.dumps({**first, "other_targets": others}))
    else:
        render.evaluations(results, out)
        if budget_ms:
            print(f"Search: {out / 'search.html'}")


@app.command()
def train(
    data: Data,
    out: Out,
    recipe: RecipeName = None,
    start_from: From = None,
    teacher: Teacher = None,
    unlabelled: Unlabelled = None,
    unrelated: Unrelated = None,
    seed: Seed = None,
    backbone: Backbone = None,
    stages: Stages = None,
    size: Size = None,
    epochs: Epochs = None,
    settings: Settings = None,
    skip_unreadable: Skip = False,
    as_json: Json = False,
) -> None:
    """Train a float model against an adversary."""
    options = overrides(
        settings, teacher=teacher, seed=seed, backbone=backbone, stages=stages, size=size, epochs=epochs
    )
    bundle = api.train(
        data,
        out,
        recipe=recipe,
        start_from=start_from,
        unlabelled=unlabelled or (),
        unrelated=unrelated,
        skip_unreadable=skip_unreadable,
        **options,
    )
    print(bundle.manifest.model_dump_json() if as_json else f"Trained {out}. Next: edgebean compress")


@app.command()
def compress(
    bundle: BundlePath,
    data: Data,
    target: Targets = None,
    teacher: Teacher = None,
    unlabelled: Unlabelled = None,
    unrelated: Unrelated = None,
    qat_epochs: QatEpochs = None,
    calibration: Calibration = None,
    frames: Frames = None,
    ptq: Ptq = False,
    settings: Settings = None,
    skip_unreadable: Skip = False,
    as_json: Json = False,
) -> None:
    """Calibrate, then fine-tune in INT8 with the float model as teacher."""
    options = overrides(settings, teacher=teacher, qat_epochs=qat_epochs, calibration=calibration)
    done = api.compress(
        bundle,
        data,
        targets=target or (),
        unlabelled=unlabelled or (),
        unrelated=unrelated,
        frames=frames,
        ptq=ptq,
        skip_unreadable=skip_unreadable,
        **options,
    )
    print(done.manifest.model_dump_json() if as_json else f"Compressed {bundle}. Next: edgebean compile")


@app.command("compile")
def compile_(
    bundle: BundlePath,
    target: Targets = None,
    device: Annotated[str | None, Option(help="Also build the engine on this device, or try each provider.")] = None,
    data: Annotated[list[Path] | None, Option(help="Photos whose test split scores Qualcomm's simulator.")] = None,
    aar: Aars = None,
    unrelated: Unrelated = None,
    as_json: Json = False,
) -> None:
    """Make a target's graphs from the compressed model."""
    loaded = api.compile(
        bundle, targets=target or ["cpu"], device=device, unrelated=unrelated, data=data or (), aars=aar or ()
    )
    if as_json:
        print(json.dumps([model.model_dump() for model in loaded]))
        return
    for model in loaded:
        print(
            f"{model.target}: {(model.provider or model.precision).upper()} is kept, on {model.details['runtime']}",
            *model.engines,
            *model.providers,
            sep="\n  ",
        )


@app.command()
def predict(
    bundle: BundlePath,
    paths: Annotated[list[str], Argument(help="Photos, videos, and folders of photos.")],
    as_json: Json = False,
) -> None:
    """Label photos."""
    from edgebean.predict import Failure

    failed = False
    for answer in api.predict(bundle, *paths):
        if as_json:
            print(json.dumps(asdict(answer)))
        if isinstance(answer, Failure):
            failed = True
            print(f"{answer.path}: {answer.error}", file=sys.stderr)
        elif not as_json:
            print(
                f"{answer.path}\t{answer.label}\t{answer.confidence:.1%}"
                + (f"\trejected: {answer.rejected}" if answer.rejected else "")
            )
    if failed:
        raise typer.Exit(InputError.exit_code)


@app.command()
def demo(out: Annotated[Path, Option(help="A folder for the leaves and the bundle.")] = Path("demo")) -> None:
    """Build and check a model on synthetic leaves that the program draws."""
    evaluations, checked = api.demo(out)
    render.evaluations(evaluations, out / "bundle")
    print("\nThe check on this machine, with SYNTHETIC frames:")
    render.check(checked)
    if checked.verdict != "pass":
        raise typer.Exit(QualityError.exit_code)


@app.command()
def targets(as_json: Json = False) -> None:
    """List the devices that a model can be built for."""
    profiles = api.list_targets()
    if as_json:
        print(json.dumps([profile.model_dump() for profile in profiles]))
    else:
        render.table(["target", "backend", "for"], ((each.name, each.backend, each.description) for each in profiles))
