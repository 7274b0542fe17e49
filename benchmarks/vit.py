"""An INT8 vision transformer beside its float graph: accuracy, and latency on one thread. About two minutes.

edgebean train DATA --out BUNDLE --recipe plain --backbone vit_tiny_patch16_224.augreg_in21k_ft_in1k --epochs 4 \
    --set learning_rate=0.0001
python -m benchmarks.vit BUNDLE DATA
"""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import typer

from edgebean import api
from edgebean.bundle.manifest import FLOAT, graph_file
from edgebean.bundle.reading import Bundle
from edgebean.compile.class_token import keep_class_token_only
from edgebean.compress.graph import GraphEditor
from edgebean.data.dataset import load_dataset
from edgebean.evaluate.latency import interleaved_ms
from edgebean.runtime.machine import cpu_name
from edgebean.runtime.ort_runner import OrtRunner

ROUNDS = 40


def main(bundle: Path, data: Path, splits: str = "val,test", ptq: bool = True) -> None:
    """BUNDLE is a trained one, and stays as it is."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(bundle, Path(folder, "vit"))
        api.compress(copy, data, ptq=ptq)
        api.compile(copy)
        built = Bundle(copy)
        graphs = {"INT8": built.read("cpu/model.onnx"), "float": built.read(graph_file(FLOAT))}
    # `compile` also drops work whose result is never read, which is no merit of INT8. This row has that gain too.
    trimmed = GraphEditor(graphs["float"])
    keep_class_token_only(trimmed)
    graphs["float, class token only"] = trimmed.to_bytes()
    runners = {name: OrtRunner(graph) for name, graph in graphs.items()}

    picture = built.manifest.preprocessing
    dataset = load_dataset([data], picture.size, 0, labels=built.manifest.labels, crop=picture.crop)
    for split in splits.split(","):
        photos = dataset.split(split)
        inputs, truth = dataset.pixels.inputs(photos), dataset.classes_of(photos)
        for name in ("INT8", "float"):
            print(f"{split}, {name}: {(runners[name].run_each(inputs).argmax(1) == truth).sum()} of {len(truth)}")
    times = interleaved_ms({name: partial(runner.run, inputs[0]) for name, runner in runners.items()}, ROUNDS)
    for name, each in times.items():
        ratio = np.median(each / times["INT8"])
        print(f"{name}: {np.median(each):.1f} ms, {ratio:.2f}x INT8's, {len(graphs[name]) / 1e6:.1f} MB")
    print(cpu_name())


if __name__ == "__main__":
    typer.run(main)
