"""Timing that holds up on a noisy machine. It needs only torch."""

import time
from collections.abc import Callable, Mapping

import torch

from analyses import products


def seconds(work: Callable[[], object]) -> float:
    """One call. With one CPU thread it counts processor time, to which no other program adds."""
    on_gpu = torch.cuda.is_initialized()
    clock = time.process_time if torch.get_num_threads() == 1 and not on_gpu else time.perf_counter
    wait = torch.cuda.synchronize if on_gpu else lambda: None
    wait()
    start = clock()
    work()
    wait()
    return clock() - start


def side_by_side(works: Mapping[str, Callable[[], object]], repeats: int = 3) -> dict[str, float]:
    """The best seconds of each. They take turns, so that a slow spell hits them all."""
    rounds = [{name: seconds(work) for name, work in works.items()} for _ in range(repeats)]
    return {name: min(times[name] for times in rounds) for name in works}


def matmul_rates(
    device: str = "cpu", dtype: torch.dtype = torch.float32, size: int = 2048
) -> dict[str, float]:
    """Floating-point operations a second in a square product, by the library that computes it."""
    a, b = torch.randn(2, size, size, device=device, dtype=dtype)
    works = {"torch.mm": lambda: a @ b.T}
    if products.uses_onednn(a):
        works["oneDNN"] = lambda: products.linear(a, b)
    return {name: 2 * size**3 / best for name, best in side_by_side(works, repeats=7).items()}
