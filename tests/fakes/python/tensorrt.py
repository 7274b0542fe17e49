"""A strict TensorRT of any generation, with only the names that generation has. ONNX Runtime does its arithmetic.

It reads `tensorrt.json` in FAKE_BOARD: a "version", and optionally the precision that is "slow", that is "wrong",
or whose build is "killed", and the "driver" that its engines are tied to.
"""

import ctypes
import enum
import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import onnxruntime

_BOARD = Path(os.environ["FAKE_BOARD"])
_SETTINGS = json.loads((_BOARD / "tensorrt.json").read_text())
__version__ = _SETTINGS["version"]
_VERSION = tuple(map(int, __version__.split(".")[:2]))
_MAKER = [__version__, _SETTINGS.get("driver")]
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def _enum(name, **members):
    return enum.IntEnum(name, {member: number for number, (member, present) in enumerate(members.items()) if present})


_WEAK = _VERSION < (11, 0)
BuilderFlag = _enum("BuilderFlag", FP16=_WEAK, INT8=_WEAK, OBEY_PRECISION_CONSTRAINTS=_WEAK)
NetworkDefinitionCreationFlag = _enum("Flag", EXPLICIT_BATCH=_VERSION < (10, 0), STRONGLY_TYPED=_VERSION >= (10, 0))
DataType = _enum("DataType", FLOAT=True, UINT8=_VERSION >= (8, 5))
ProfilingVerbosity = _enum("ProfilingVerbosity", LAYER_NAMES_ONLY=True, DETAILED=True)
LayerInformationFormat = _enum("LayerInformationFormat", JSON=True)
if _VERSION >= (8, 4):
    MemoryPoolType = _enum("MemoryPoolType", WORKSPACE=True)
if _VERSION >= (10, 0):

    class IProgressMonitor:
        def phase_start(self, phase_name, parent_phase, num_steps):
            raise NotImplementedError

        def step_complete(self, phase_name, step):
            raise NotImplementedError

        def phase_finish(self, phase_name):
            raise NotImplementedError


def _session(graph):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class Logger:
    ERROR, WARNING = 1, 2

    def __init__(self, severity):
        assert severity in (self.ERROR, self.WARNING)


class ILayer:
    __slots__ = ("name", "precision") if _WEAK else ("name",)

    def __init__(self, name):
        self.name = name

    if _WEAK:

        def set_output_type(self, index, dtype):
            assert (index, dtype) == (0, DataType.FLOAT)


class INetworkDefinition:
    num_layers = property(lambda self: len(self._layers))

    def get_layer(self, index):
        return self._layers[index]


class OnnxParser:
    num_errors = property(lambda self: len(self._errors))

    def __init__(self, network, logger):
        self._network, self._errors = network, []

    def parse(self, graph):
        self._network._graph = graph
        self._network._layers = [ILayer("first")] + [ILayer("fp32/norm")] * (b"fp32/" in graph)
        if _VERSION < (8, 5) and "uint8" in _session(graph).get_inputs()[0].type:
            self._errors.append("Unsupported ONNX data type: UINT8")
        return not self._errors

    def get_error(self, index):
        return self._errors[index]


class ITimingCache:
    def __init__(self, content):
        self._content = content

    def serialize(self):
        return memoryview(self._content + b".")


class IBuilderConfig:
    __slots__ = ("_flags", "_timings", "profiling_verbosity")
    __slots__ += ("progress_monitor",) if _VERSION >= (10, 0) else ("max_workspace_size",)

    def __init__(self):
        self._flags, self._timings, self.profiling_verbosity = set(), None, ProfilingVerbosity.LAYER_NAMES_ONLY

    def set_flag(self, flag):
        self._flags.add(flag.name)

    def create_timing_cache(self, content):
        return ITimingCache(bytes(content))

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = cache
        return True

    if _VERSION >= (8, 4):

        def set_memory_pool_limit(self, pool, size):
            assert pool is MemoryPoolType.WORKSPACE


class Builder:
    def __init__(self, logger):
        assert isinstance(logger, Logger)

    def create_network(self, flags):
        assert flags == (1 if _VERSION < (10, 0) else 0 if _WEAK else 2)
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        precision = "int8" if b"QuantizeLinear" in network._graph else "fp16"
        if _WEAK:
            assert precision.upper() in config._flags
            if network.num_layers > 1:
                assert network.get_layer(1).precision is DataType.FLOAT
                assert "OBEY_PRECISION_CONSTRAINTS" in config._flags
        if _SETTINGS.get("killed") == precision:
            os.kill(os.getpid(), signal.SIGKILL)
        if _VERSION >= (10, 0):
            config.progress_monitor.phase_start("Building engine", None, 1)
            assert config.progress_monitor.step_complete("Building engine", 0)
            config.progress_monitor.phase_finish("Building engine")
        with (_BOARD / "builds").open("a") as builds:
            builds.write(f"{precision}:{len(config._timings._content)}\n")
        header = [_MAKER, precision, config.profiling_verbosity is ProfilingVerbosity.DETAILED]
        return memoryview(json.dumps(header).encode() + b"\n" + network._graph)


class Runtime:
    def __init__(self, logger):
        assert isinstance(logger, Logger)

    def deserialize_cuda_engine(self, content):
        header, graph = content.split(b"\n", 1)
        maker, precision, detailed = json.loads(header)
        assert maker[0] == __version__, "an engine of another version was loaded"
        return ICudaEngine(graph, precision, detailed) if maker == _MAKER else None


class EngineInspector:
    def __init__(self, engine):
        self._engine = engine

    def get_engine_information(self, layout):
        inner = (
            "Thirty-two wide channel vectorized row major Int8 format" if self._engine._precision == "int8" else "Half"
        )
        kinds = [("Reformat", "Row major linear FP32"), ("kgen", "UInt8"), *[("CaskConvolution", inner)] * 3]
        layers = [{"LayerType": kind, "Inputs": [{"Name": "int8", "Format/Datatype": form}]} for kind, form in kinds]
        return json.dumps({"Layers": layers if self._engine._detailed else ["a name"]})


class ICudaEngine:
    def __init__(self, graph, precision, detailed):
        self._session, self._precision, self._detailed = _session(graph), precision, detailed
        self._tensors = [*self._session.get_inputs(), *self._session.get_outputs()]

    def create_execution_context(self):
        return IExecutionContext(self)

    def create_engine_inspector(self):
        return EngineInspector(self)

    def _index(self, name):
        return [tensor.name for tensor in self._tensors].index(name)

    def _shape(self, index):
        return self._tensors[index].shape

    def _dtype(self, index):
        return DataType.UINT8 if "uint8" in self._tensors[index].type else DataType.FLOAT

    if _VERSION < (10, 0):
        get_binding_index, get_binding_shape, get_binding_dtype = _index, _shape, _dtype
    if _VERSION >= (8, 5):

        def get_tensor_shape(self, name):
            return self._shape(self._index(name))

        def get_tensor_dtype(self, name):
            return self._dtype(self._index(name))


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._addresses, self._callbacks = engine, {}, []
        self._cuda = ctypes.CDLL("libcudart.so.13")

    def _array(self, index, address):
        dtype = np.dtype(np.float32 if self._engine._dtype(index) is DataType.FLOAT else np.uint8)
        size = int(np.prod(self._engine._shape(index))) * dtype.itemsize
        assert self._cuda.fake_holds(ctypes.c_void_p(address), ctypes.c_size_t(size), 1), "not GPU memory of that size"
        return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(self._engine._shape(index))

    def _execute(self, bindings, stream_handle):
        stream, precision = ctypes.c_void_p(stream_handle), self._engine._precision
        assert self._callbacks or not self._cuda.fake_is_capturing(stream), "the first run cannot be captured"
        pixels, logits = (self._array(index, address) for index, address in enumerate(bindings))

        def compute(_):
            logits[:] = self._engine._session.run(None, {"pixels": pixels})[0]
            if precision in _SETTINGS.get("wrong", ()):
                logits[:] = np.roll(logits, 1)
            if _SETTINGS.get("slow") == precision:
                time.sleep(0.02)

        self._callbacks.append(_CALLBACK(compute))
        return self._cuda.cudaLaunchHostFunc(stream, self._callbacks[-1], None) == 0

    if _VERSION < (10, 0):
        execute_async_v2 = _execute
    if _VERSION >= (8, 5):

        def set_tensor_address(self, name, memory):
            self._addresses[self._engine._index(name)] = memory
            return True

        def execute_async_v3(self, stream_handle):
            return self._execute([self._addresses[0], self._addresses[1]], stream_handle)
