"""The overrides given at a freeze, which later commands apply again."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from harness.workspace import Workspace
from prereg.ledger import Sealed

UNSEALED = ("runtime", "executor", "tracking", "timestamp")

# An absolute path, a URL with credentials or a query, or a value from the environment.
PRIVATE = re.compile(r"""[=:,\[{'"\s](~|/(?!/)|\\|[A-Za-z]:[\\/])|file:|://.*[@?]|\$\{""")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def merged(earlier: Sequence[str], later: Sequence[str]) -> list[str]:
    replaced = set(map(key_of, later))
    return [*(override for override in earlier if key_of(override) not in replaced), *later]


def remember(
    workspace: Workspace, name: str, seal: str, overrides: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Keeps the overrides on this machine. Returns those that a record may hold, and the keys
    of the others."""
    kept = [override for override in overrides if key_of(override).split(".")[0] not in UNSEALED]
    private = [override for override in kept if PRIVATE.search(override)]
    if private:
        path = _local(workspace, name, seal)
        (workspace.state / path.parent.name).mkdir(exist_ok=True)
        path.with_suffix(".new").write_text(json.dumps(kept), encoding="utf-8")
        path.with_suffix(".new").replace(path)
    return [override for override in kept if override not in private], list(map(key_of, private))


def recall(workspace: Workspace, name: str, entry: Sealed) -> list[str]:
    path = _local(workspace, name, entry.seal)
    if entry.withheld and path.exists():
        return list(json.loads(path.read_text(encoding="utf-8")))
    return entry.overrides


def _local(workspace: Workspace, name: str, seal: str) -> Path:
    return workspace.root / ".harness" / "overrides" / f"{name}-{seal}.json"
