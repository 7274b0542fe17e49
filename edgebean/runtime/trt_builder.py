"""Build an engine with whichever TensorRT is installed, from 8.2 to 11."""

from pathlib import Path
from typing import Any, Callable

from .faults import Fault
from .files import write_whole
from .trt_runner import tensorrt
from .versions import version_of

# The compiler gives this prefix to the nodes that overflow in FP16.
KEEP_FP32 = "fp32/"
# A Nano has 2 or 4 GB for the CPU and the GPU together.
WORKSPACE_BYTES = 512 << 20
# From here on, precision comes from the graph's types alone.
STRONGLY_TYPED = (11, 0)


def build_engine(graph: bytes, precision: str, timing_cache: Path, progress: Callable[[str], None]) -> bytes:
    trt = tensorrt()
    version = version_of(trt.__version__)
    logger = trt.Logger(trt.Logger.WARNING)
    builder = trt.Builder(logger)
    network = builder.create_network(_network_flags(trt, version))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(graph):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise Fault(f"TensorRT {trt.__version__} cannot read the graph: {errors}\nChoose another backbone.")

    config = builder.create_builder_config()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if version >= (8, 4):
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    else:
        config.max_workspace_size = WORKSPACE_BYTES
    if version < STRONGLY_TYPED:
        _allow_precision(trt, config, network, precision)
    if version >= (10, 0):
        config.progress_monitor = monitor = _monitor(trt, progress)  # noqa: F841  TensorRT holds only a pointer.
    timings = config.create_timing_cache(timing_cache.read_bytes() if timing_cache.exists() else b"")
    if timings is None or not config.set_timing_cache(timings, False):
        timings = config.create_timing_cache(b"")
        config.set_timing_cache(timings, False)

    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise Fault(f"TensorRT could not build the {precision.upper()} engine.")
    write_whole(timing_cache, bytes(timings.serialize()))
    return bytes(engine)


def _network_flags(trt: Any, version: tuple) -> int:
    if version >= STRONGLY_TYPED:
        return 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    return 0 if version >= (10, 0) else 1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH)


def _allow_precision(trt: Any, config: Any, network: Any, precision: str) -> None:
    config.set_flag(trt.BuilderFlag.FP16)
    if precision == "int8":
        config.set_flag(trt.BuilderFlag.INT8)
    for layer in map(network.get_layer, range(network.num_layers)):
        if layer.name.startswith(KEEP_FP32):
            layer.precision = trt.DataType.FLOAT
            layer.set_output_type(0, trt.DataType.FLOAT)
            config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)


def _monitor(trt: Any, progress: Callable[[str], None]) -> Any:
    class Monitor(trt.IProgressMonitor):
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self._steps: dict = {}

        def phase_start(self, phase_name: str, parent_phase: str, num_steps: int) -> None:
            self._steps[phase_name] = num_steps

        def step_complete(self, phase_name: str, step: int) -> bool:
            progress(f"{phase_name}: {step + 1} of {self._steps[phase_name]}")
            return True

        def phase_finish(self, phase_name: str) -> None:
            pass

    return Monitor()
