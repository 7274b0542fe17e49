"""Run a graph with ONNX Runtime on the CPU."""

import os
from typing import Any, Dict, Iterable

import numpy as np
import onnxruntime


def session_options(threads: int = 1) -> Any:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return options


class OrtRunner:
    def __init__(self, graph: bytes, threads: int = 1, integer_kernels: bool = True) -> None:
        """Without `integer_kernels`, Q/DQ is computed in float, just as the standard defines it."""
        options = session_options(threads)
        options.add_session_config_entry("session.disable_quant_qdq", "0" if integer_kernels else "1")
        # A graph may name weights in other files. Looking for them in no folder refuses that.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._session.disable_fallback()
        self._input = self._session.get_inputs()[0].name
        self._takes_floats = self._session.get_inputs()[0].type == "tensor(float)"
        self._outputs = [self._session.get_outputs()[0].name]

    def run(self, pixels: np.ndarray) -> np.ndarray:
        """The logits of one preprocessed picture."""
        if self._takes_floats:
            pixels = pixels.astype(np.float32)
        return self._session.run(self._outputs, {self._input: pixels[None]})[0][0]

    def run_each(self, pictures: Iterable[np.ndarray]) -> np.ndarray:
        return np.stack([self.run(pixels) for pixels in pictures])

    def describe(self) -> Dict[str, Any]:
        return {"runtime": "ONNX Runtime " + onnxruntime.__version__, "provider": self._session.get_providers()[0]}
