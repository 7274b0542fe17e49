"""Ultralytics' smallest classifier as ONNX, untrained, for its latency alone.

Ultralytics is under the AGPL, so it is installed in an environment of its own and runs in a process of its own.
That environment borrows this one's torch. With YOLO_OFFLINE it sends no events and fetches nothing.
"""

import os
import site
import subprocess
import venv
from pathlib import Path

from edgebean import cache

REQUIREMENT, ARCHITECTURE = "ultralytics==8.4.190", "yolov8n-cls"
EXPORT = """
import sys, torch
from ultralytics import settings
settings.update(sync=False)
from ultralytics.nn.tasks import ClassificationModel

architecture, classes, size, path = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
torch.manual_seed(0)
model = ClassificationModel(f"{architecture}.yaml", nc=classes, verbose=False)
# Without statistics of their own, the batch norms would let the activations fade to nothing.
for layer in model.modules():
    layer.momentum = None
model.train()(torch.randn(4, 3, size, size))
model.eval().fuse(verbose=False).model[-1].export = True
torch.onnx.export(model, (torch.zeros(1, 3, size, size),), path, input_names=["x"], opset_version=17, dynamo=False)
"""


def export_yolo(classes: int, size: int, path: Path) -> None:
    home = cache.folder("ultralytics")
    python = home / "bin/python"
    venv.create(home)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    install = ["-m", "pip", "install", "--quiet", "--no-deps", REQUIREMENT, "psutil", "requests"]
    subprocess.run([python, *install], check=True)
    switches = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(home)}
    arguments = [ARCHITECTURE, str(classes), str(size), path]
    subprocess.run([python, "-W", "ignore", "-c", EXPORT, *arguments], check=True, env=os.environ | switches)
