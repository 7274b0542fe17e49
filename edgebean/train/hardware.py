"""Where training runs, and how to make it repeatable and quick there."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch
from torch import Tensor, nn

from edgebean.errors import InputError
from edgebean.train import processes

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MEMORY_CURE = "Lower `micro_batch`, which keeps the batch's size, or lower `size`."


def training_device() -> torch.device:
    keep_freed_memory()
    if not torch.cuda.is_available():
        return torch.device("cpu")
    # The same seed gives the same model only if cuBLAS and cuDNN keep to their deterministic kernels.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.benchmark = False
    torch.use_deterministic_algorithms(True, warn_only=True)
    number, gpus = int(os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if number >= gpus:
        raise InputError(f"torchrun started more processes than this host's {gpus} GPUs. Use --nproc-per-node gpu.")
    torch.cuda.set_device(number)
    return torch.device("cuda", number)


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and faulting its pages in again slows every step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)


def half_precision(device: torch.device) -> torch.dtype | None:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    # Any other CPU would emulate it, many times slower than float32.
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else None


def require_memory(network: nn.Module, size: int, photos: int) -> None:
    """Linux grants more memory than it has, and then kills without a word. So a CPU's need is reckoned first."""
    if next(network.parameters()).is_cuda:
        return
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    def kept_for_backward(count: int) -> int:
        kept.clear()
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            network(torch.zeros(count, 3, size, size))
        return sum(kept.values())

    each = max(1, kept_for_backward(2) - kept_for_backward(1))
    # Gradients, the optimizer's two moments, the running mean and the best epoch.
    copies = 5 * sum(tensor.nbytes for tensor in network.parameters())
    needed, free = copies + each * photos, psutil.virtual_memory().available
    if needed > free:
        fitting = max(2, (free - copies) // each // 2)
        raise InputError(
            f"Training on {photos} photos at once needs {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is "
            f"free.\n{MEMORY_CURE} Try --set micro_batch={fitting}."
        )


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate memory" not in str(error):
            raise
        raise InputError(f"Training ran out of memory. {MEMORY_CURE} Finished epochs are kept.") from None


def describe(device: torch.device) -> str:
    one = torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    return one if processes.count() == 1 else f"{processes.count()} processes, each on {one}"
