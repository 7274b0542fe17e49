"""One model file on one runtime: how to run it, and which photos it gets right."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnxruntime

from edgebean import cache
from edgebean.runtime.files import sha256_of, write_whole
from edgebean.runtime.machine import cpu_name
from edgebean.runtime.ort_runner import session_options

ORT, OPENVINO = "ONNX Runtime", "OpenVINO"
PACKAGES = {ORT: "onnxruntime", OPENVINO: "openvino"}


def session(path: Path, threads: int = 1) -> onnxruntime.InferenceSession:
    options = session_options(threads)
    # An idle session's spinning threads would take a core from the next one to be timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


@dataclass(frozen=True)
class Runnable:
    path: Path
    runtime: str = ORT

    @property
    def files(self) -> list[Path]:
        return [self.path, self.path.with_suffix(".bin")] if self.path.suffix == ".xml" else [self.path]

    def load(self, threads: int = 1) -> Callable[[np.ndarray], np.ndarray]:
        """A function from a batch of one to its logits."""
        if self.runtime == ORT:
            model = session(self.path, threads)
            name = model.get_inputs()[0].name
            return lambda batch: model.run(None, {name: batch})[0]
        import openvino

        # Pinning would tie this thread, and so every other model's timing, to one core.
        options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
        request = openvino.compile_model(self.path, "CPU", options).create_infer_request()
        return lambda batch: request.infer(batch, share_inputs=True, share_outputs=True)[0]

    def correct(self, inputs: np.ndarray, classes: np.ndarray) -> int:
        """Cached for each CPU, since 8-bit weights saturate on some."""
        key = hashlib.sha256(repr((*map(sha256_of, self.files), version(PACKAGES[self.runtime]), cpu_name())).encode())
        key.update(np.ascontiguousarray(inputs[:, ::4, ::4]))
        key.update(classes)
        stored = cache.folder("peer-scores") / key.hexdigest()
        if not stored.exists():
            run = self.load()
            count = sum(int(run(pixels[None]).argmax() == truth) for pixels, truth in zip(inputs, classes, strict=True))
            write_whole(stored, json.dumps(count).encode(), durable=False)
        return json.loads(stored.read_bytes())
