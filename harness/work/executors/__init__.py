"""Where units run. Each module here is one kind, and names its `Executor` class `Options`."""

import pkgutil
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from pydantic import PositiveInt

from harness.config.validation import validate
from harness.workspace import Workspace
from prereg.canonical import Frozen
from prereg.errors import InputError

if TYPE_CHECKING:
    from harness.work.unit import Stored
    from harness.work.worker import Setting, Task

Run = Callable[[Sequence["Task"]], Iterator["Stored"]]
"""Takes tasks that are grouped by model, and yields each result as it is stored."""


class Executor(Frozen):
    """Its fields are its options, set under `executor`."""

    threads: PositiveInt | None = None
    """CPU threads of each worker; by default OMP_NUM_THREADS, or the driver's cores up to 8."""

    def check(self) -> None:
        """Raises `InputError` if this machine cannot use it."""

    @abstractmethod
    def start(self, setting: "Setting", workspace: Workspace) -> AbstractContextManager[Run]:
        """Leaving the context ends all its workers, whatever they are doing."""


def choose(options: Mapping[str, Any]) -> Executor:
    """The executor that a study's `executor` describes. Nothing is started."""
    rest = dict(options)
    kind = rest.pop("kind", "local")
    kinds = [module.name for module in pkgutil.iter_modules(__path__)]
    if kind not in kinds:
        raise InputError(f"executor.kind is {kind!r}, and must be one of {', '.join(kinds)}.")
    executor: Executor = validate(import_module(f"{__name__}.{kind}").Options, rest, "executor")
    executor.check()
    return executor


def require(package: str, extra: str) -> None:
    if find_spec(package) is None:
        raise InputError(
            f"executor={extra} needs {package}. Install it: pip install 'prereg-harness[{extra}]'"
        )
