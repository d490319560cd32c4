"""How this machine's GPUs are shared out among workers."""

import math
import os
from collections.abc import Sequence
from functools import cache

from harness.work.unit import Weights


def visible_gpus(device: str) -> list[str]:
    """Those that a run may use, as CUDA_VISIBLE_DEVICES names them. Naming one device uses it."""
    if device not in ("auto", "cuda"):
        return []
    import torch

    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


@cache
def gpus_needed(weights: Weights) -> int:
    import torch

    from analyses.checkpoint.files import opened
    from analyses.checkpoint.layout import skeleton
    from analyses.memory import WEIGHTS_SHARE

    with opened(weights.location, weights.revision) as files:
        size = skeleton(files.config()).num_parameters() * getattr(torch, weights.dtype).itemsize
    smallest = min(
        torch.cuda.get_device_properties(index).total_memory
        for index in range(torch.cuda.device_count())
    )
    return math.ceil(float(size / (WEIGHTS_SHARE * smallest)))


def shares(gpus: Sequence[str], each: int) -> list[str]:
    """As many groups of `each` as there are; all in one if there are too few."""
    count = max(len(gpus) // each, 1)
    return [",".join(gpus[index * each : (index + 1) * each]) for index in range(count)]
