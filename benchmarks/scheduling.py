"""What a unit costs besides its work on each executor, and from that the time of `+exp=gemma4`."""

import math
import time
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser, Namespace
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from rich.console import Console

from harness.study import Runtime
from harness.work.cache import Cache, Origin
from harness.work.engine import Engine
from harness.work.unit import Output, Unit, Worker
from harness.workspace import Workspace

DOCUMENTS = 200
DOCUMENT_BYTES = 42 * 2560 * 2560 * 4


def nothing(worker: Worker, number: int) -> Output:
    return {"number": number}


def overhead(root: Path, executor: Mapping[str, Any], count: int) -> tuple[float, float]:
    """Seconds to start, and seconds a unit. Waiting counts, so this is wall time."""
    # Run as a program, this module has a name that workers cannot import.
    function = import_module("benchmarks.scheduling").nothing
    units = [Unit(function, 1, {"number": number}) for number in range(count + 6)]
    times = []
    with Engine(Runtime(device="cpu"), executor, Workspace(root), Console(quiet=True)) as engine:
        # The second batch gives the cost of a batch itself, which on Slurm is a new job.
        for batch in (units[:2], units[2:4], units[4:]):
            start = time.perf_counter()
            engine.compute("", batch)
            times.append(time.perf_counter() - start)
    first, few, many = times
    return first, max(many - few, 0) / count


def disk_rates(root: Path) -> tuple[float, float]:
    """Bytes a second to store a large result durably, and to check it again."""
    array = np.random.default_rng(0).random(2**26, dtype=np.float32)
    cache, key = Cache(root), "0" * 64
    start = time.perf_counter()
    cache.store(key, {"array": array}, Origin())
    stored = time.perf_counter()
    cache.get(key)
    return array.nbytes / (stored - start), array.nbytes / (time.perf_counter() - stored)


def jacobian_seconds(gpus: int, start: float, unit: float, rate: float, given: Namespace) -> float:
    """Each GPU takes whole documents in turn, unless the shared disk is slower than they are."""
    document = given.seconds_a_document + DOCUMENT_BYTES / rate + unit
    writing = DOCUMENTS * DOCUMENT_BYTES / (given.shared_gb_a_second * 1e9)
    return float(start + given.load_seconds + max(math.ceil(DOCUMENTS / gpus) * document, writing))


def arguments() -> Namespace:
    parser = ArgumentParser(description=__doc__, formatter_class=ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--seconds-a-document", type=float, default=60, help="one document's Jacobians on a GPU")
    add("--load-seconds", type=float, default=60, help="loading the model")
    add("--other-minutes", type=float, default=20, help="the stages that have only a few units")
    add("--shared-gb-a-second", type=float, default=2, help="what the storage takes from all GPUs")
    add("--units", type=int, default=1000, help="empty units to time")
    add("--folder", type=Path, default=Path(), help="on the storage that the cache would use")
    add("--slurm", action="store_true", help="also submit three small jobs")
    return parser.parse_args()


def main() -> None:
    given = arguments()
    executors: dict[str, dict[str, Any]] = {"in process": {}, "2 processes": {"workers": 2}}
    if find_spec("ray"):
        executors["ray"] = {"kind": "ray"}
    if given.slurm:
        executors["slurm"] = {"kind": "slurm", "workers": 1}
    measured = {}
    print(f"Measured, on {given.units} empty units\n{'':14}{'start':>9}{'a unit':>12}")
    for name, executor in executors.items():
        with TemporaryDirectory(dir=given.folder) as folder:
            start, unit = measured[name] = overhead(Path(folder), executor, given.units)
        print(f"{name:14}{start:7.1f} s{1000 * unit:9.2f} ms")
    with TemporaryDirectory(dir=given.folder) as folder:
        storing, checking = disk_rates(Path(folder))
    print(f"Storing: {storing / 1e9:.2f} GB/s. Checking, on one core: {checking / 1e9:.2f} GB/s.")

    print(
        f"\nESTIMATE for +exp=gemma4 with the slowest executor above. It assumes "
        f"{given.seconds_a_document:g} s a document,\n{given.load_seconds:g} s to load the model, "
        f"storage that takes {given.shared_gb_a_second:g} GB/s, and {given.other_minutes:g} "
        "minutes for the other stages."
    )
    for gpus in (1, 8, 64):
        minutes = max(jacobian_seconds(gpus, *o, storing, given) for o in measured.values()) / 60
        total = minutes + given.other_minutes
        print(f"{gpus:3} GPUs{minutes:7.0f} min of Jacobians{total:7.0f} min in all")


if __name__ == "__main__":
    main()
