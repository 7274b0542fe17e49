"""The few calls of the CUDA runtime that a runner needs, through ctypes, so that a board needs nothing installed."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any, Callable, Dict, Sequence

import numpy as np

from .faults import Fault

LIBRARIES = (
    "libcudart.so.13",
    "libcudart.so.12",
    "libcudart.so.11.0",
    "libcudart.so.10.2",
    "/usr/local/cuda/lib64/libcudart.so",
)
HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
STREAM_NON_BLOCKING = 1
CAPTURE_THREAD_LOCAL = 1
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76
OUT_OF_MEMORY = 2


class Cuda:
    def __init__(self) -> None:
        self._library = _load()
        self._library.cudaGetErrorString.restype = ctypes.c_char_p

    def call(self, name: str, *arguments: Any) -> None:
        code = getattr(self._library, name)(*arguments)
        if code:
            cure = "Check the driver, and that the user is in the video group: `sudo usermod -aG video $USER`."
            if code == OUT_OF_MEMORY:
                cure = "Stop other programs on the board, such as its desktop."
            raise Fault(f"{name} failed: {self._library.cudaGetErrorString(code).decode()}. {cure}")

    def gpu(self) -> Dict[str, str]:
        # The structure grows with each release, and always starts with the name.
        properties = ctypes.create_string_buffer(1 << 14)
        self.call("cudaGetDeviceProperties", properties, 0)
        major, minor = c_int(), c_int()
        self.call("cudaDeviceGetAttribute", byref(major), CAPABILITY_MAJOR, 0)
        self.call("cudaDeviceGetAttribute", byref(minor), CAPABILITY_MINOR, 0)
        return {"gpu": properties.value.decode(), "capability": f"{major.value}.{minor.value}"}

    def stream(self) -> c_void_p:
        return self._create("cudaStreamCreateWithFlags", STREAM_NON_BLOCKING)

    def pinned(self, shape: Sequence[int], dtype: Any) -> np.ndarray:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        pointer = self._create("cudaHostAlloc", c_size_t(size), 0)
        return (
            np.ctypeslib.as_array(ctypes.cast(pointer, ctypes.POINTER(ctypes.c_uint8)), (size,))
            .view(dtype)
            .reshape(shape)
        )

    def memory_like(self, array: np.ndarray) -> c_void_p:
        return self._create("cudaMalloc", c_size_t(array.nbytes))

    def upload(self, target: c_void_p, array: np.ndarray, stream: c_void_p) -> None:
        self.call(
            "cudaMemcpyAsync", target, c_void_p(array.ctypes.data), c_size_t(array.nbytes), HOST_TO_DEVICE, stream
        )

    def download(self, array: np.ndarray, source: c_void_p, stream: c_void_p) -> None:
        self.call(
            "cudaMemcpyAsync", c_void_p(array.ctypes.data), source, c_size_t(array.nbytes), DEVICE_TO_HOST, stream
        )

    def record(self, stream: c_void_p, enqueue: Callable[[], None]) -> c_void_p:
        """What `enqueue` puts on the stream, as a graph that one call launches."""
        graph = c_void_p()
        self.call("cudaStreamBeginCapture", stream, CAPTURE_THREAD_LOCAL)
        enqueue()
        self.call("cudaStreamEndCapture", stream, byref(graph))
        # Three more arguments before CUDA 12, and one since. Zeros suit both.
        return self._create("cudaGraphInstantiate", graph, None, None, c_size_t(0))

    def _create(self, name: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        self.call(name, byref(handle), *arguments)
        return handle


def _load() -> ctypes.CDLL:
    for name in LIBRARIES:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    raise Fault("There is no CUDA runtime (libcudart). On a Jetson, run `sudo apt install nvidia-jetpack`.")
