"""Every command as a typed function. Each loads on first use, so `predict` never waits for torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgebean.errors import InputError

if TYPE_CHECKING:
    from edgebean.predict import Classifier, predict
    from edgebean.profiles import list_targets
    from edgebean.workflows.building import build
    from edgebean.workflows.capture import capture
    from edgebean.workflows.checking import check, trend
    from edgebean.workflows.compiling import compile
    from edgebean.workflows.compressing import compress
    from edgebean.workflows.demo import demo
    from edgebean.workflows.deploying import Service, deploy, package, rollback, status
    from edgebean.workflows.doctor import doctor
    from edgebean.workflows.evaluating import evaluate
    from edgebean.workflows.importing import import_model
    from edgebean.workflows.study.commands import compare, cross_validate, grid_search
    from edgebean.workflows.training import train

__all__ = [
    "Classifier",
    "Service",
    "build",
    "capture",
    "check",
    "compare",
    "compile",
    "compress",
    "cross_validate",
    "demo",
    "deploy",
    "doctor",
    "evaluate",
    "grid_search",
    "import_model",
    "list_targets",
    "package",
    "predict",
    "rollback",
    "status",
    "train",
    "trend",
]

_HOMES = {
    "predict": ("Classifier", "predict"),
    "profiles": ("list_targets",),
    "workflows.building": ("build",),
    "workflows.capture": ("capture",),
    "workflows.checking": ("check", "trend"),
    "workflows.compiling": ("compile",),
    "workflows.compressing": ("compress",),
    "workflows.demo": ("demo",),
    "workflows.deploying": ("Service", "deploy", "package", "rollback", "status"),
    "workflows.doctor": ("doctor",),
    "workflows.evaluating": ("evaluate",),
    "workflows.importing": ("import_model",),
    "workflows.study.commands": ("compare", "cross_validate", "grid_search"),
    "workflows.training": ("train",),
}
_TRAIN_EXTRA = (
    "matplotlib",
    "nncf",
    "onnx",
    "optuna",
    "psutil",
    "safetensors",
    "scipy",
    "sklearn",
    "timm",
    "torch",
    "torch_pruning",
    "torchvision",
)


def _load(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            try:
                return getattr(import_module(f"edgebean.{home}"), name)
            except ModuleNotFoundError as error:
                if error.name not in _TRAIN_EXTRA:
                    raise
                raise InputError(
                    f"`{name}` needs {error.name}, which the base install leaves out.\n"
                    'In edgebean\'s folder, run: pip install ".[train]"'
                ) from None
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:
    __getattr__ = _load
