"""timm and Transformers models, from the Hugging Face Hub or from a folder in its layout."""

import json
import logging
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import timm
from PIL import Image
from torch import Tensor, nn

from edgebean.errors import InputError, listing
from edgebean.importing.checkpoints import timm_preprocessing
from edgebean.importing.labels import stored_labels
from edgebean.importing.source import Source
from edgebean.settings import read_text

log = logging.getLogger(__name__)

CONFIG = "config.json"


def download(name: str) -> Path:
    """Settings and weights only. A repository's code is never fetched."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        for weights in ("model*.safetensors", "pytorch_model*.bin"):
            folder = Path(huggingface_hub.snapshot_download(name, allow_patterns=["*.json", weights]))
            if any(folder.glob(weights)):
                break
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        raise InputError(
            f'"{name}" is no file here, and the Hugging Face Hub did not give it: {_first_line(error)}\n'
            "Check the name and the connection. For a private model, run `hf auth login`."
        ) from None
    return folder


def folder_source(folder: Path) -> Source:
    if not (folder / CONFIG).is_file():
        raise InputError(
            f"{folder} has no {CONFIG}. Give a folder from `save_pretrained` or `save_for_hf`, or a model's file.\n"
            "Convert a TensorFlow SavedModel to ONNX with tf2onnx first."
        )
    try:
        config = dict(json.loads(read_text(folder / CONFIG)))
    except (ValueError, TypeError) as error:
        raise InputError(f"{folder / CONFIG} is not a JSON object: {error}. Copy it again.") from None
    return _timm_source(folder, config) if "pretrained_cfg" in config else _transformers_source(folder, config)


def _timm_source(folder: Path, config: dict[str, Any]) -> Source:
    try:
        model: Any = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    except Exception as error:  # timm passes on whatever a wrong setting or a damaged file raises.
        raise InputError(
            f"timm cannot load {folder}: {_first_line(error)}\nCheck its files, or upgrade timm."
        ) from None
    labels = stored_labels(config)
    # Only timm's own weights are known to have ImageNet's classes; any other model may merely have as many.
    official = timm.is_model(name := config["architecture"]) and "in1k" in config["pretrained_cfg"].get("tag", "")
    if labels is None and official and model.num_classes == 1000:
        names = timm.data.ImageNetInfo().label_descriptions()
        labels = stored_labels(list(names))
    known = timm_preprocessing(model.pretrained_cfg)
    usual = timm.get_pretrained_cfg(name)
    by_name = not config.get("model_args") and not (
        usual and usual.fixed_input_size and usual.input_size[1] != known["size"]
    )
    return Source("timm", name, model.num_classes, lambda _: model, labels, known, by_name=by_name)


class _Logits(nn.Module):
    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(pixel_values=x).logits


def _transformers_source(folder: Path, config: dict[str, Any]) -> Source:
    try:
        import transformers
    except ModuleNotFoundError:
        raise InputError('A Transformers model needs that library. Run: pip install ".[huggingface]"') from None

    kind = str(config.get("model_type"))
    if kind not in transformers.models.auto.modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES:
        cause = "needs code of its own, which edgebean never runs" if "auto_map" in config else "is no image classifier"
        raise InputError(f'{folder} is a "{kind}" model, which {cause}.\nExport an image classifier as ONNX.')
    if "quantization_config" in config:
        raise InputError(f"{folder} is already quantized. Import the float model that it was made from.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    safely: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
    try:
        # Any other attention could be a kernel that the config names, and that Transformers would fetch and run.
        model, report = transformers.AutoModelForImageClassification.from_pretrained(
            folder, attn_implementation="eager", output_loading_info=True, ignore_mismatched_sizes=True, **safely
        )
        has_processor = any((folder / name).is_file() for name in ("preprocessor_config.json", "processor_config.json"))
        known = _measure(transformers.AutoImageProcessor.from_pretrained(folder, **safely)) if has_processor else {}
    except InputError:
        raise
    except Exception as error:  # Transformers passes on whatever a wrong setting or a damaged file raises.
        raise InputError(f"Transformers cannot load {folder}: {_first_line(error)}\nCheck its files.") from None
    faults = [f"{key} is missing" for key in sorted(report["missing_keys"]) if "num_batches_tracked" not in key]
    faults += [
        f"{key} is {tuple(found)}, and should be {tuple(wanted)}" for key, found, wanted in report["mismatched_keys"]
    ]
    if faults:
        raise InputError(
            f"The weights in {folder} do not fit the classifier that its {CONFIG} describes:\n{listing(faults, 5)}\n"
            "Import a fine-tuned classifier, with the config that was saved beside it."
        )
    wrapped = _Logits(model.float()).eval()
    hint = "Or save its image processor into the folder."
    return Source("transformers", kind, model.config.num_labels, lambda _: wrapped, stored_labels(config), known, hint)


def _measure(processor: Any) -> dict[str, Any]:
    """What an image processor does, from what it makes of test pictures: each model spells its settings differently."""
    height, width = 600, 900

    def processed(red: Any, green: Any, blue: Any) -> np.ndarray:
        picture = np.stack([np.broadcast_to(plane, (height, width)) for plane in (red, green, blue)], -1)
        return processor(Image.fromarray(picture.round().astype(np.uint8)), return_tensors="np")["pixel_values"][0]

    black, white, red = (processed(*colour) for colour in ((0, 0, 0), (255, 255, 255), (255, 0, 0)))
    if black.shape[1] != black.shape[2]:
        raise InputError("The image processor keeps a picture's shape. edgebean needs a square input.")
    size = black.shape[1]
    low, high, red = (picture[:, size // 2, size // 2].astype(float) for picture in (black, white, red))
    known = {
        "size": size,
        "mean": (-low / (high - low)).round(6) + 0,
        "std": (1 / (high - low)).round(6),
        "bgr": bool(red[2] > low[2] + 1e-3),
    }

    def share_kept(green: np.ndarray, axis: int) -> float:
        ramp = (processed(0, green * 255, 0)[1].mean(axis) - low[1]) / (high - low)[1]
        return float(np.polyfit(np.arange(size) / size, ramp, 1)[0])

    down, across = share_kept(np.arange(height)[:, None] / height, 1), share_kept(np.arange(width) / width, 0)
    stretches = across > 0.9 * down
    if stretches and down < 0.98:
        log.warning("The image processor stretches a picture and then trims its edges. edgebean only stretches it.")
    return known | {"crop": None if stretches else min(1, round(down, 3))}


def _first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]
