"""Accuracy lost under the field corruptions: bundles beside a plainly fine-tuned MobileNetV2.

python -m benchmarks.corruptions DATA BUNDLE... [--split val]

The peer takes 90 seconds for 128 photos and is then cached. Each bundle takes about 8 seconds.
"""

import hashlib
import inspect
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import typer
from PIL import Image

from benchmarks.peer_training import NORMALIZE, PEERS, SIZE, peer_cache, trained_peer
from edgebean.data import corruptions
from edgebean.data.corruptions import CORRUPTIONS, TRAINED_ON
from edgebean.data.decode import read_photo
from edgebean.data.folders import Photo, scan
from edgebean.evaluate.field import under_corruptions
from edgebean.predict import Classifier
from edgebean.runtime.files import sha256_of

PEER = "MobileNetV2"


def main(data: Path, bundles: list[Path], split: str = "test") -> None:
    """DATA has train, val and test. Tune on val, and keep test for the result."""
    photos = [replace(photo, digest=sha256_of(photo.path)) for photo in scan(data / split).photos]
    truth = np.array([photo.label for photo in photos])
    classifiers = [Classifier(bundle) for bundle in bundles]

    def labels(picture: np.ndarray) -> list[str]:
        return [classifier.predict(picture).label for classifier in classifiers]

    peer_clean, peer_corrupted = _peer_labels(data, photos)
    # The last axis holds the peer, and then each bundle.
    clean = np.column_stack([peer_clean, [labels(read_photo(photo.path)) for photo in photos]])
    corrupted = np.concatenate([peer_corrupted[..., None], under_corruptions(photos, labels)], -1)
    clean = 100 * (clean == truth[:, None]).mean(0)
    lost = clean - 100 * (corrupted == truth[:, None, None, None]).mean((0, 2))

    seen = np.isin(list(CORRUPTIONS), TRAINED_ON)
    rows = {f"{name}{'' if name in TRAINED_ON else ' (kept out)'}": lost[at] for at, name in enumerate(CORRUPTIONS)}
    rows |= {"Those that `field` trains on": lost[seen].mean(0), "Those kept out": lost[~seen].mean(0)}
    rows["All"] = lost.mean(0)
    print(f"Points of accuracy lost on {len(photos)} {split} photos, as the mean of five strengths\n")
    print(f"| | {PEER}, float | {' | '.join(bundle.name for bundle in bundles)} | Bundles' mean / peer |")
    print("|---|" + "--:|" * (len(bundles) + 2))
    print(f"| Clean accuracy, % | {_cells(clean)} | |")
    for name, points in rows.items():
        print(f"| {name} | {_cells(points)} | {f'{points[1:].mean() / points[0]:.2f}' if points[0] > 0 else ''} |")
    print(f"| Corrupted accuracy, % | {_cells(clean - rows['All'])} | |")


def _cells(values: np.ndarray) -> str:
    return " | ".join(f"{value:.1f}" for value in values)


def _peer_labels(data: Path, photos: list[Photo]) -> tuple[np.ndarray, np.ndarray]:
    """On the clean and the corrupted photos, with the preprocessing that it was validated with."""
    key = repr(([photo.digest for photo in photos], inspect.getsource(corruptions)))
    stored = peer_cache(data) / f"corruptions-{hashlib.sha256(key.encode()).hexdigest()[:12]}.npz"
    if not stored.exists():
        model, names = trained_peer(PEERS[PEER], data), sorted(scan(data / "train").classes[None])
        with warnings.catch_warnings(action="ignore"):
            model = torch.jit.optimize_for_inference(torch.jit.trace(model, torch.zeros(1, 3, SIZE, SIZE)))
        torch.set_num_threads(1)  # The photos already run side by side.

        @torch.no_grad()
        def label(picture: np.ndarray) -> str:
            resized = Image.fromarray(picture).resize((SIZE, SIZE), Image.Resampling.BILINEAR)
            return names[model(NORMALIZE(resized)[None]).argmax()]

        clean = [label(read_photo(photo.path)) for photo in photos]
        np.savez(stored, clean=clean, corrupted=under_corruptions(photos, label))
    with np.load(stored) as arrays:
        return arrays["clean"], arrays["corrupted"]


if __name__ == "__main__":
    typer.run(main)
