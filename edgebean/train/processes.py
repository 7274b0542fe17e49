"""Training in many processes, under `torchrun`.

The first process runs the command, and alone touches the bundle. The others do only what it sends them.
"""

import atexit
import os
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cache
from itertools import count as numbers
from typing import Any

import torch
from torch import Tensor, distributed

# The others wait while the first process reads photos, searches or evaluates. torchrun ends them if it dies.
LONGEST_WAIT = timedelta(days=7)

_messages = numbers()


def join() -> None:
    """Meet the other processes, if torchrun started any."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or distributed.is_initialized():
        return
    store, own_rank, world = _meeting()
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    distributed.init_process_group(backend, store=store, rank=own_rank, world_size=world)
    atexit.register(distributed.destroy_process_group)
    if own_rank == 0:
        # Through the store, which cannot block, since a failure may have left the others in the middle of a step.
        atexit.register(lambda: store.set(_next_key(), "stop"))


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def send(message: object) -> None:
    if count() > 1:
        _meeting()[0].set(_next_key(), "receive")
        distributed.broadcast_object_list([message], device=torch.device("cpu"))


def received() -> Iterator[Any]:
    """What the first process sends, until it ends."""
    store = _meeting()[0]
    while True:
        store.wait([key := _next_key()], LONGEST_WAIT)
        if store.get(key) == b"stop":
            return
        box = [None]
        distributed.broadcast_object_list(box, device=torch.device("cpu"))
        yield box[0]


@torch.no_grad()
def add_up(tensors: Sequence[Tensor], scale: float = 1) -> None:
    """Replace each tensor by its sum over the processes, times `scale`, in one exchange."""
    if count() == 1 or not tensors:
        return
    flat = torch.cat([tensor.flatten() for tensor in tensors]) * scale
    distributed.all_reduce(flat)
    for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(total.view(tensor.shape))


@cache
def _meeting() -> tuple[distributed.Store, int, int]:
    store, own_rank, world = next(distributed.rendezvous("env://", timeout=LONGEST_WAIT))
    # The store outlives a restart of the processes, with their old keys in it.
    store = distributed.PrefixStore(f"edgebean-{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
    return store, own_rank, world


def _next_key() -> str:
    return f"message-{next(_messages)}"
