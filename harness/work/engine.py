"""Turns units into results: from the cache where it can, and through an executor where not."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Self

from rich.console import Console

from harness.study import Runtime
from harness.work.cache import Cache
from harness.work.keys import unit_key
from harness.work.progress import progress
from harness.work.unit import Stored, Unit
from harness.work.worker import Setting, Task, perform, release_model
from harness.workspace import Workspace


class Engine:
    def __init__(
        self, runtime: Runtime, executor: Mapping[str, Any], workspace: Workspace, console: Console
    ) -> None:
        self.computed = 0
        self.reused = 0
        self._cache = Cache((workspace.root / runtime.cache.expanduser()).resolve())
        self._setting = Setting(self._cache, runtime.device, runtime.memory, 1)
        self._console = console
        self._results: dict[str, Stored] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(self._cache.held())
        self._stack.callback(release_model)
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def compute(self, title: str, units: Sequence[Unit]) -> list[Stored]:
        """The units' results, in order."""
        tasks = [Task(unit, unit_key(unit)) for unit in units]
        distinct = list({task.key: task for task in tasks}.values())
        missing = self._missing(distinct)
        cached = len(distinct) - len(missing)
        if tasks:
            with progress(self._console, title, len(distinct), cached) as advance:
                for task in sorted(missing, key=lambda task: repr(task.unit.weights)):
                    self._results[task.key] = perform(task, self._setting)
                    self.computed += 1
                    advance()
        return [self._results[task.key] for task in tasks]

    def _missing(self, tasks: Sequence[Task]) -> list[Task]:
        """Checks each cached file once a run, several at a time to keep up with the disk."""
        unseen = [task for task in tasks if task.key not in self._results]
        with ThreadPoolExecutor() as pool:
            for stored in pool.map(lambda task: self._cache.get(task.key), unseen):
                if stored:
                    self._results[stored.key] = stored
                    self.reused += 1
        return [task for task in unseen if task.key not in self._results]
