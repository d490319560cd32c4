"""How much working memory to use, and what to do when that was too much."""

from collections.abc import Callable
from typing import TypeVar

import psutil
import torch

T = TypeVar("T")


def free_memory(device: str | torch.device) -> int:
    """Bytes that this process could still allocate on the device."""
    device = torch.device(device)
    if device.type != "cuda":
        return int(psutil.virtual_memory().available)
    held_for_reuse = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + held_for_reuse


def default_budget(device: str | torch.device) -> int:
    """Bytes of working memory: half of what is free, which leaves room for rough estimates."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    return free_memory(device) // 2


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
