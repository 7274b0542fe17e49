"""The `import` step: a source's weights into a draft bundle, with proof that they answer as they did."""

from importlib.metadata import version
from typing import Any

import cv2
import numpy as np
import onnx
import torch
from pydantic import Field
from scipy.special import expit, log_softmax, softmax
from torch import nn

from edgebean.bundle.ledger import Ledger
from edgebean.bundle.manifest import FLOAT, PHOTOS, Manifest, Preprocessing, weights_file
from edgebean.bundle.reading import host_runner
from edgebean.bundle.writing import Draft
from edgebean.compress.export import export, trace
from edgebean.compress.quantize import load_model
from edgebean.errors import InputError, QualityError
from edgebean.importing.source import OnnxModel, Source, answers
from edgebean.importing.translation import OPSET, Translation, translate
from edgebean.settings import Settings, validate
from edgebean.train.interpreter import Interpreter
from edgebean.train.network import PIXEL_CENTRE, PROGRAM, Network, imported_network, logits_of, serialize
from edgebean.train.recipe import Recipe
from edgebean.train.step import LIBRARIES

PROOF_PICTURES = 8
# Of the largest score. Sums in another order differ by a few millionths, and a wrong layer by far more.
LARGEST_GAP = 1e-3
Colours = tuple[float, float, float]


class Input(Settings):
    """What a model expects of a picture. `mean` and `std` are for pixels from 0 to 1, in the model's colour order."""

    size: int = Field(ge=32, le=1024)
    crop: float | None = Field(None, gt=0, le=1)
    mean: Colours
    std: Colours
    bgr: bool = False

    def normalize(self, pictures: np.ndarray) -> np.ndarray:
        colours = pictures[..., ::-1] if self.bgr else pictures
        return np.ascontiguousarray(((colours / 255 - self.mean) / self.std).transpose(0, 3, 1, 2), np.float32)


def import_source(draft: Draft, source: Source, name: str, labels: list[str], expects: Input) -> None:
    model = source.open(expects.size)
    pictures = _proof_pictures(expects.size)
    normalized = expects.normalize(pictures)
    try:
        wanted = answers(model, normalized)
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(f"{name} cannot take {expects.size} pixels ({error}). Give another --size.") from None
    if not np.isfinite(wanted).all():
        raise InputError(
            f"{name} answers with NaN or infinity. Check the normalization, or take an earlier checkpoint."
        )

    # Fine-tuning must keep the model that was brought, and an adversary that it never met would pull it away.
    settings = {"backbone": source.architecture, "size": expects.size, "pretrained": False, "attack": "none"}
    record: dict[str, Any] = {"source": name, "library": source.library, "architecture": source.architecture}
    draft.restart(
        Manifest(
            labels=labels,
            preprocessing=Preprocessing(size=expects.size, crop=expects.crop),
            recipe=validate(Recipe, settings, name).model_dump(),
            libraries={library: version(library) for library in (*LIBRARIES, source.library)},
        )
    )
    translation = Translation()
    if not (source.by_name and isinstance(model, nn.Module)):
        translation = translate(_as_onnx(model, expects.size, source.architecture))
        draft.write(PROGRAM, translation.program.model_dump_json().encode())
        model = Interpreter(translation.program, translation.weights)
        rescaled = normalized[:3] * translation.scale[:, None, None] + translation.offset[:, None, None]
        record["takes_batches"] = _takes_batches(model, torch.from_numpy(rescaled).float(), name)
    record |= expects.model_dump(include={"mean", "std", "bgr"})
    draft.manifest.imported = record
    draft.write(weights_file(FLOAT), serialize(_behind_normalization(model, expects, translation)))
    draft.write(PHOTOS, Ledger(splits={}).to_bytes())

    # From the bundle's own files, as every later step will read them.
    stored = load_model(draft, FLOAT)
    in_onnx = host_runner(export(stored, draft.manifest), FLOAT).run_each(pictures)
    gap = max(_gap(wanted, logits, translation.ending) for logits in (logits_of(stored, pictures), in_onnx))
    if not gap <= LARGEST_GAP:
        raise QualityError(
            f"The imported model does not answer as {name} does: its scores differ by {gap:.2g} of the largest.\n"
            "Nothing was written. Import it in its other form: as ONNX, or as a checkpoint."
        )
    record["proof"] = {"pictures": len(pictures), "largest_gap": gap}


def _as_onnx(model: nn.Module | OnnxModel, size: int, name: str) -> onnx.ModelProto:
    return model.graph if isinstance(model, OnnxModel) else onnx.load_from_string(trace(model, size, OPSET, name))


def _behind_normalization(model: nn.Module, expects: Input, translation: Translation) -> Network:
    network = imported_network(model)
    scale = translation.scale / expects.std
    weight = np.diag(scale / (255 * network.pixel_scale))[:, :: -1 if expects.bgr else 1]
    bias = (PIXEL_CENTRE / 255 - np.array(expects.mean)) * scale + translation.offset
    network.body.get_submodule("0").load_state_dict(
        {"weight": torch.tensor(weight.copy())[..., None, None], "bias": torch.tensor(bias)}
    )
    return network


@torch.no_grad()
def _takes_batches(model: nn.Module, batch: torch.Tensor, name: str) -> bool:
    try:
        alone = torch.cat([model(photo[None]) for photo in batch])
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"{name} uses an operator in a way that edgebean cannot follow: {error}\nImport its checkpoint instead."
        ) from None
    try:
        together = model(batch)
    except (RuntimeError, ValueError, IndexError):
        return False
    return together.shape == alone.shape and _gap(alone.numpy(), together.numpy(), None) <= LARGEST_GAP / 10


def _gap(wanted: np.ndarray, logits: np.ndarray, ending: str | None) -> float:
    """`ending` is the operator that the source applies to its logits."""
    if wanted.shape[1] == 1:
        logits = logits[:, 1:]
    if ending:
        logits = expit(logits) if ending == "Sigmoid" else (softmax if ending == "Softmax" else log_softmax)(logits, 1)
    return float(np.abs(logits - wanted).max() / max(np.abs(wanted).max(), 1e-12))


def _proof_pictures(size: int) -> np.ndarray:
    """Random colours, from broad patches to single pixels."""
    random = np.random.default_rng(0)
    sides = np.geomspace(2, size, PROOF_PICTURES).astype(int)
    return np.stack([cv2.resize(random.integers(0, 256, (side, side, 3), np.uint8), (size, size)) for side in sides])
