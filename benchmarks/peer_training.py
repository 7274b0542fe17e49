"""Fine-tune timm's small models at 224 as an engineer would, with none of edgebean's training."""

import copy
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
NORMALIZE = v2.Compose(
    [
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
)
AUGMENT = v2.Compose(
    [
        v2.RandomResizedCrop(SIZE, scale=(0.5, 1)),
        v2.RandomHorizontalFlip(),
        v2.RandomVerticalFlip(),
        v2.ColorJitter(0.2, 0.2),
        NORMALIZE,
    ]
)


def peer_cache(data: Path) -> Path:
    """A folder for this data and these settings."""
    photos = [(path.relative_to(data).as_posix(), sha256_of(path)) for path in sorted(data.glob("*/*/*"))]
    key = repr((photos, SIZE, EPOCHS, BATCH, LEARNING_RATE))
    return cache.folder(f"peers-{hashlib.sha256(key.encode()).hexdigest()[:12]}")


def load_split(folder: Path, most: int | None = None) -> tuple[torch.Tensor, torch.Tensor]:
    photos = ImageFolder(folder, lambda image: NORMALIZE(image.resize((SIZE, SIZE), Image.Resampling.BILINEAR)))
    spread = range(0, len(photos), max(1, len(photos) // (most or len(photos))))[:most]
    return next(iter(DataLoader(photos, len(spread), sampler=spread)))


def trained_peer(backbone: str, data: Path) -> torch.nn.Module:
    photos = ImageFolder(data / "train", AUGMENT)
    stored = peer_cache(data) / f"{backbone}.safetensors"
    torch.manual_seed(0)
    model = timm.create_model(backbone, pretrained=not stored.exists(), num_classes=len(photos.classes))
    if not stored.exists():
        weights = _fine_tune(model, photos, *load_split(data / "val"))
        write_whole(stored, safetensors.torch.save({name: tensor.contiguous() for name, tensor in weights.items()}))
    model.load_state_dict(safetensors.torch.load_file(stored))
    return model.eval()


def _fine_tune(model, photos, val_inputs, val_classes) -> dict[str, torch.Tensor]:
    keep_freed_memory()
    # timm scales a new classifier by its few outputs, and the large first losses would wreck the backbone.
    torch.nn.init.zeros_(model.get_classifier().weight)
    model.to(memory_format=torch.channels_last)
    batches = DataLoader(photos, BATCH, shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, EPOCHS * len(batches), pct_start=0.15)
    best, best_correct = {}, -1
    for epoch in range(1, EPOCHS + 1):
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
        print(f"{type(model).__name__} {epoch}/{EPOCHS}: {correct}/{len(chosen)} on val", file=sys.stderr)
        if correct >= best_correct:
            best, best_correct = copy.deepcopy(model.state_dict()), correct
    return best
