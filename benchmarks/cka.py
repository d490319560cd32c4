"""A replicate of the CKA bootstrap against the pairwise formula, and how it scales.

python -m benchmarks.cka [--device cuda] [--layers 30] [--width 576]
"""

import argparse
import resource
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import combinations_with_replacement
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor

from analyses import products
from analyses.resampling import bootstrap_counts, generator
from analyses.seams import replicate_ckas, vocabulary_root
from benchmarks.timing import seconds, side_by_side
from harness.work import storage

Product = Callable[[Tensor, Tensor], Tensor]


def pairwise(
    documents: Tensor, counts: Tensor, gram: Tensor, product: Product, *, share: bool
) -> Tensor:
    """‖J̄_λᵀ G J̄_μ‖² for each pair of layers, normalised. `share` computes G J̄_μ once a layer."""
    means = product((counts / counts.sum())[None], documents.flatten(1)).view_as(documents[0])
    transposed = means.mT.contiguous()
    shared = [product(gram, mean) for mean in means] if share else []
    hsic = gram.new_empty(len(means), len(means))
    for a, b in combinations_with_replacement(range(len(means)), 2):
        right = shared[b] if share else product(gram, means[b])
        hsic[a, b] = hsic[b, a] = product(transposed[a], right).square().sum()
    return hsic / torch.outer(hsic.diagonal(), hsic.diagonal()).sqrt()


def write_documents(folder: str, count: int, layers: int, width: int) -> list[Path]:
    common = torch.randn(layers, width, width).cumsum(0)
    paths = [Path(folder, f"{width}-{index}") for index in range(count)]
    for path in paths:
        storage.write(path, {"J": (common + torch.randn_like(common)).numpy()})
    return paths


def streamed(paths: Sequence[Path], counts: np.ndarray, root: Tensor, memory: int) -> np.ndarray:
    return replicate_ckas([storage.LazyArray(path, "J") for path in paths], counts, root, memory)


def compare(flags: argparse.Namespace, folder: str) -> None:
    paths = write_documents(folder, flags.documents, flags.layers, flags.width)
    root = vocabulary_root(torch.randn(4 * flags.width, flags.width, device=flags.device))
    counts = bootstrap_counts(range(len(paths)), flags.replicates, generator(0))
    held = torch.stack([torch.from_numpy(storage.read(path, "J")) for path in paths]).to(root)
    given = held, torch.tensor(counts[0]).to(root), root.T @ root
    error = (
        pairwise(*given, torch.mm, share=True).cpu().numpy()
        - streamed(paths, counts[:1], root, 1)[0]
    )
    times = side_by_side(
        {
            "closed form": lambda: streamed(paths, counts, root, flags.memory * 2**30),
            "pairwise": lambda: pairwise(*given, torch.mm, share=False),
            "pairwise, G J shared": lambda: pairwise(*given, torch.mm, share=True),
            "the same on our product": lambda: pairwise(*given, products.matmul, share=True),
        },
        repeats=2,
    )
    ours = times.pop("closed form") / flags.replicates
    print(f"{flags.layers} layers, width {flags.width}, {len(paths)} documents, a replicate:")
    print(f"  {'closed form, from disk':<26}{ours:8.3f} s  (differs by {abs(error).max():.0e})")
    for name, time in times.items():
        print(f"  {name:<26}{time:8.3f} s  {time / ours:5.1f}× as long")


def time_and_memory(paths: list[Path], replicates: int, memory: int) -> tuple[float, int]:
    """Run in a fresh process, whose peak is then this work's."""
    root = vocabulary_root(torch.randn(1024, storage.LazyArray(paths[0], "J").shape[-1]))
    counts = bootstrap_counts(range(len(paths)), replicates, generator(0))
    streamed(paths[:2], np.ones((1, 2)), root, memory)
    before = psutil.Process().memory_info().rss
    time = seconds(lambda: streamed(paths, counts, root, memory))
    return time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before


def scale(folder: str, memory: int = 200 * 2**20) -> None:
    paths = write_documents(folder, 480, layers=12, width=192)
    print(f"12 layers, width 192, on the CPU, with a budget of {memory / 2**20:.0f} MiB:")
    with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as pool:
        for documents, replicates in [(48, 200), (480, 200), (48, 2000), (480, 2000)]:
            time, peak = pool.submit(
                time_and_memory, paths[:documents], replicates, memory
            ).result()
            sizes = f"{documents:4} documents, {replicates:5} replicates"
            print(f"  {sizes}{time:7.1f} s{peak / 2**20:6.0f} MiB at the peak")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--layers", type=int, default=30)
    parser.add_argument("--width", type=int, default=576)
    parser.add_argument("--documents", type=int, default=48)
    parser.add_argument("--replicates", type=int, default=125)
    parser.add_argument("--memory", type=int, default=4, help="in GiB")
    with tempfile.TemporaryDirectory() as folder:
        compare(parser.parse_args(), folder)
        scale(folder)


if __name__ == "__main__":
    main()
