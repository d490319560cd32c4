"""A `Context` for testing an analysis without a study."""

from contextlib import contextmanager

from rich.console import Console

from harness.analysis import Context
from harness.study import Runtime
from harness.work.engine import Engine
from harness.work.unit import Weights
from harness.workspace import Workspace


def local_weights(folder, dtype="float32"):
    return Weights(str(folder), None, identity=str(folder), dtype=dtype)


def quiet_engine(root, executor=None, **runtime):
    runtime = Runtime(**{"device": "cpu", **runtime})
    return Engine(runtime, executor or {"kind": "local"}, Workspace(root), Console(quiet=True))


@contextmanager
def context_in(root, memory=None, **fields):
    """Yields a context and its engine, with the cache under `root`. Fields default to empty."""
    mappings = "models concepts analyses pairs documents weights files results".split()  # noqa: SIM905
    scratch = root / "scratch"
    scratch.mkdir(parents=True, exist_ok=True)
    defaults = {name: {} for name in mappings} | {"corpus": None, "seed": 42, "scratch": scratch}
    with quiet_engine(root, memory=memory) as engine:
        yield Context(**defaults | fields, compute=engine.compute), engine
