"""Run a TensorRT engine: pinned buffers, one stream, one CUDA graph, and nothing allocated for a frame."""

import importlib
import json
import re
from typing import Any, Dict, Optional

import numpy as np

from .cuda import Cuda
from .faults import Fault
from .preprocess import INPUT, OUTPUT
from .versions import version_of

# These move or hold data and compute nothing.
PASSIVE_LAYERS = ("Reformat", "NoOp", "Constant", "Shuffle", "shape_call", "signal", "wait")


class StaleEngine(Fault):
    pass


def tensorrt() -> Any:
    try:
        return importlib.import_module("tensorrt")
    except ImportError as error:
        raise Fault(
            f"Its Python has no working TensorRT ({error}). On a Jetson, run `sudo apt install nvidia-jetpack` "
            "and use the system's python3. On a PC, run `pip install tensorrt`."
        ) from None


class TrtRunner:
    def __init__(self, engine: bytes) -> None:
        self._trt = trt = tensorrt()
        self._cuda = cuda = Cuda()
        # TensorRT keeps pointers to these, so they must live as long as the engine.
        self._logger = trt.Logger(trt.Logger.ERROR)
        self._runtime = trt.Runtime(self._logger)
        self._engine = self._runtime.deserialize_cuda_engine(engine)
        if self._engine is None:
            raise StaleEngine("TensorRT refused the engine. Run `edgebean compile --device` for this board.")
        self._context = self._engine.create_execution_context()
        if self._context is None:
            raise Fault("TensorRT ran out of memory for the engine. Stop other programs on the board.")
        self._has_names = version_of(trt.__version__) >= (8, 5)
        self._stream = cuda.stream()
        self._input, self._output = self._buffer(INPUT), self._buffer(OUTPUT)
        self._on_gpu = {INPUT: cuda.memory_like(self._input), OUTPUT: cuda.memory_like(self._output)}
        self._logits = self._output[0]
        # TensorRT finishes setting up in its first run, which a graph cannot record.
        self._input.fill(0)
        self._enqueue()
        cuda.call("cudaStreamSynchronize", self._stream)
        self._graph = cuda.record(self._stream, self._enqueue)

    def run(self, pixels: np.ndarray) -> np.ndarray:
        """The logits, in a buffer that the next run overwrites."""
        np.copyto(self._input, pixels)
        self._cuda.call("cudaGraphLaunch", self._graph, self._stream)
        self._cuda.call("cudaStreamSynchronize", self._stream)
        return self._logits

    def describe(self) -> Dict[str, Any]:
        return {"runtime": "TensorRT " + self._trt.__version__, "provider": self._cuda.gpu()["gpu"]}

    def int8_share(self) -> Optional[float]:
        """Of the layers that compute, the share that the builder really gave an INT8 input."""
        report = self._engine.create_engine_inspector().get_engine_information(self._trt.LayerInformationFormat.JSON)
        in_int8 = [
            any(
                re.search(r"\bint8\b", str(value), re.I)
                for tensor in layer["Inputs"]
                for key, value in tensor.items()
                if "Datatype" in key
            )
            for layer in json.loads(report)["Layers"]
            if isinstance(layer, dict) and layer.get("Inputs") and layer.get("LayerType") not in PASSIVE_LAYERS
        ]
        return sum(in_int8) / len(in_int8) if in_int8 else None

    def _buffer(self, name: str) -> np.ndarray:
        engine = self._engine
        if self._has_names:
            shape, dtype = engine.get_tensor_shape(name), engine.get_tensor_dtype(name)
        else:
            index = engine.get_binding_index(name)
            shape, dtype = engine.get_binding_shape(index), engine.get_binding_dtype(index)
        # Not trt.nptype, which breaks on newer NumPy. Our graphs have these two types only.
        return self._cuda.pinned(tuple(shape), np.float32 if dtype == self._trt.DataType.FLOAT else np.uint8)

    def _enqueue(self) -> None:
        self._cuda.upload(self._on_gpu[INPUT], self._input, self._stream)
        if self._has_names:
            for name, address in self._on_gpu.items():
                self._context.set_tensor_address(name, address.value)
            started = self._context.execute_async_v3(self._stream.value)
        else:
            bindings = [self._on_gpu[name].value for name in sorted(self._on_gpu, key=self._engine.get_binding_index)]
            started = self._context.execute_async_v2(bindings, self._stream.value)
        if not started:
            raise Fault("TensorRT could not run the engine. Check the board's free memory and its kernel log.")
        self._cuda.download(self._output, self._on_gpu[OUTPUT], self._stream)
