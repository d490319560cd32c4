"""What happens to a unit in whichever process runs it."""

import gc
import sys
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import analyses
from analyses.errors import BadInput, NonFinite
from harness.work.cache import Cache, Origin
from harness.work.keys import function_name
from harness.work.unit import Stored, Unit, Weights, Worker

if TYPE_CHECKING:
    from analyses import Model

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

_loaded: "dict[tuple[Weights, str], Model]" = {}


@dataclass(frozen=True)
class Setting:
    """What is the same for all units of a run."""

    cache: Cache
    device: str
    memory: int | None
    threads: int


@dataclass(frozen=True)
class Task:
    unit: Unit
    key: str


def perform(task: Task, setting: Setting) -> Stored:
    # Another study, or this one before it was pre-empted, may have got there first.
    if stored := setting.cache.get(task.key):
        return stored
    unit = task.unit
    try:
        output = unit.function(_worker(unit, setting), **unit.inputs)
    except (BadInput, NonFinite) as error:
        if not unit.label:
            raise
        raise type(error)(f"{unit.label}: {error}") from error
    return setting.cache.store(task.key, output, _origin(unit))


def release_model() -> None:
    if _loaded:
        _loaded.clear()
        gc.collect()
        sys.modules["torch"].cuda.empty_cache()


def _origin(unit: Unit) -> Origin:
    function = function_name(unit.function)
    if unit.weights is None:
        return Origin(function=function)
    return Origin(function=function, model=unit.weights.location, identity=unit.weights.identity)


def _worker(unit: Unit, setting: Setting) -> Worker:
    import torch

    device = setting.device
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    memory = setting.memory or 2**30
    return Worker(device, memory, partial(_model, unit.weights, setting.device))


def _model(weights: Weights | None, device: str) -> "Model":
    if weights is None:
        raise TypeError("A unit that uses `worker.model` must be given `weights`.")
    if (weights, device) not in _loaded:
        release_model()
        _loaded[weights, device] = analyses.load_model(
            weights.location, weights.dtype, device, weights.revision
        )
    return _loaded[weights, device]
