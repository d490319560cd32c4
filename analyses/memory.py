"""How much working memory to use, and what to do when that was too much."""

from collections.abc import Callable
from typing import TypeVar

import psutil
import torch

T = TypeVar("T")

WEIGHTS_SHARE = 0.7
"""A model that would fill more of a GPU's free memory is spread, to leave room for the work."""
_MOST_RAM = 4 * 2**30
"""Several workers, or a cluster's other jobs, may share the machine."""


def resolve_device(device: str) -> str:
    """What "auto" stands for on this machine. Any other name stays as it is."""
    if device != "auto":
        return device
    return "cuda" if torch.cuda.is_available() else "cpu"


def default_budget(device: str | torch.device) -> int:
    """Bytes of working memory: a quarter of all that the device has, and at most 4 GiB of RAM.

    It does not follow what is free, because batch shapes decide the last bits of a result.
    """
    device = resolve_device(str(device))
    if torch.device(device).type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory) // 4
    return min(_MOST_RAM, int(psutil.virtual_memory().total) // 4)


def shrinking(work: Callable[[int], T], size: int) -> T:
    """`work(size)`, tried again at half the size for as long as it runs out of memory."""
    size = max(size, 1)
    while True:
        try:
            return work(size)
        except (MemoryError, RuntimeError) as error:
            if size == 1 or not _is_out_of_memory(error):
                raise
        # Only outside the handler are the failed attempt's tensors released.
        torch.cuda.empty_cache()
        size //= 2


def _is_out_of_memory(error: Exception) -> bool:
    # The allocators of the CPU and of Apple's GPUs raise a plain RuntimeError.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        words in str(error) for words in ("DefaultCPUAllocator", "out of memory")
    )
