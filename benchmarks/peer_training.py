"""Fine-tune timm's small models as an engineer would, with none of edgebean's training."""

import copy
import functools
import hashlib
import sys
from pathlib import Path

import safetensors.torch
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from edgebean import cache
from edgebean.runtime.files import sha256_of, write_whole
from edgebean.train.hardware import keep_freed_memory

PEERS = {
    "MobileNetV3-small": "mobilenetv3_small_100.lamb_in1k",
    "MobileNetV4-small": "mobilenetv4_conv_small.e2400_r224_in1k",
    "MobileNetV2": "mobilenetv2_100.ra_in1k",
}
SIZE, EPOCHS, BATCH, LEARNING_RATE = 224, 12, 32, 1e-3
# Each smaller size goes on from the weights of the size before it.
SIZES, SMALLER_EPOCHS, SMALLER_LEARNING_RATE = (SIZE, 160, 128), 4, 5e-4
NORMALIZE = v2.Compose(
    [
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
)


@functools.cache
def peer_cache(data: Path) -> Path:
    """A folder for this data and these settings."""
    photos = [(path.relative_to(data).as_posix(), sha256_of(path)) for path in sorted(data.glob("*/*/*"))]
    key = repr((photos, SIZE, EPOCHS, BATCH, LEARNING_RATE))
    return cache.folder(f"peers-{hashlib.sha256(key.encode()).hexdigest()[:12]}")


@functools.lru_cache(4)
def load_split(folder: Path, most: int | None = None, size: int = SIZE) -> tuple[torch.Tensor, torch.Tensor]:
    photos = ImageFolder(folder, lambda image: NORMALIZE(image.resize((size, size), Image.Resampling.BILINEAR)))
    spread = range(0, len(photos), max(1, len(photos) // (most or len(photos))))[:most]
    return next(iter(DataLoader(photos, len(spread), sampler=spread)))


def stem_of(backbone: str, size: int) -> str:
    """What this peer's files are called in the cache."""
    return backbone if size == SIZE else f"{backbone} at {size}, {SMALLER_EPOCHS} epochs at {SMALLER_LEARNING_RATE}"


def trained_peer(backbone: str, data: Path, size: int = SIZE) -> torch.nn.Module:
    photos = ImageFolder(data / "train", _augmentation(size))
    stored = peer_cache(data) / f"{stem_of(backbone, size)}.safetensors"
    torch.manual_seed(0)
    if stored.exists():
        model = timm.create_model(backbone, num_classes=len(photos.classes))
        model.load_state_dict(safetensors.torch.load_file(stored))
        return model.eval()
    if size == SIZE:
        model = timm.create_model(backbone, pretrained=True, num_classes=len(photos.classes))
        # timm scales a new classifier by its few outputs, and the large first losses would wreck the backbone.
        torch.nn.init.zeros_(model.get_classifier().weight)
        schedule = EPOCHS, LEARNING_RATE
    else:
        model = trained_peer(backbone, data, SIZES[SIZES.index(size) - 1])
        schedule = SMALLER_EPOCHS, SMALLER_LEARNING_RATE
    weights = _fine_tune(model, photos, *load_split(data / "val", size=size), *schedule)
    write_whole(stored, safetensors.torch.save({name: tensor.contiguous() for name, tensor in weights.items()}))
    return trained_peer(backbone, data, size)


def _augmentation(size: int) -> v2.Transform:
    flips = [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()]
    return v2.Compose([v2.RandomResizedCrop(size, scale=(0.5, 1)), *flips, v2.ColorJitter(0.2, 0.2), NORMALIZE])


def _fine_tune(model, photos, val_inputs, val_classes, epochs: int, rate: float) -> dict[str, torch.Tensor]:
    keep_freed_memory()
    model.to(memory_format=torch.channels_last)
    batches = DataLoader(photos, BATCH, shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, epochs * len(batches), pct_start=0.15)
    best, best_correct = {}, -1
    for epoch in range(1, epochs + 1):
        model.train()
        for inputs, classes in batches:
            optimizer.zero_grad()
            logits = model(inputs.contiguous(memory_format=torch.channels_last))
            torch.nn.functional.cross_entropy(logits, classes, label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            chosen = torch.cat([model.eval()(part).argmax(1) for part in val_inputs.split(BATCH)])
        correct = int((chosen == val_classes).sum())
        print(f"{type(model).__name__} {epoch}/{epochs}: {correct}/{len(chosen)} on val", file=sys.stderr)
        if correct >= best_correct:
            best, best_correct = copy.deepcopy(model.state_dict()), correct
    return best
