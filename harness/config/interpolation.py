"""Resolves `${...}`, so that a seal neither depends on the environment nor leaks it."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from prereg.errors import InputError

PROSE = ("study.*", "predictions.*.claim")
"""Here `${x}` is text."""
LOCATIONS = ("runtime.*", "executor.*", "tracking.*", "timestamp.*", "*.path", "models.*.name")
"""Here a resolver such as `${oc.env:HOME}` is welcome."""
RESOLVER = re.compile(r"\$\{[^}]*:")
MAX_REFERENCES = 4
"""In one value. With the ban on chains, this bounds what a file can expand to."""

Path = tuple[Any, ...]


def resolve(raw: dict[str, Any]) -> dict[str, Any]:
    @cache
    def targets(for_location: bool) -> DictConfig:
        return OmegaConf.create(dict(_map(raw, lambda _, value: _target(value, for_location))))

    def lookup(path: Path, text: str) -> Any:
        field = ".".join(map(str, path))
        if "${" not in text or _matches(field, PROSE):
            return text
        is_location = _matches(field, LOCATIONS)
        if RESOLVER.search(text) and not is_location:
            raise InputError(f"{field} is sealed, so it cannot use a resolver: {text}")
        if text.count("${") > MAX_REFERENCES:
            raise InputError(f"{field} has over the limit of {MAX_REFERENCES} references.")
        try:
            holder = targets(is_location)
            holder["_value_"] = text
            value = holder["_value_"]
        except OmegaConfBaseException:
            raise InputError(
                f"{field}: {text} does not lead to a value that can be used here. A reference "
                "leads straight to a value, and a sealed field takes none from the environment."
            ) from None
        if OmegaConf.is_config(value):
            return OmegaConf.to_container(value)
        return value

    return dict(_map({key: value for key, value in raw.items() if key != "vars"}, lookup))


def _target(text: str, for_location: bool) -> str:
    from_environment = text.count("${") == 1 and text.count("${oc.env:") == 1
    return text if "${" not in text or (for_location and from_environment) else MISSING


def _matches(field: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(field, pattern) for pattern in patterns)


def _map(value: Any, change: Callable[[Path, str], Any], path: Path = ()) -> Any:
    if isinstance(value, dict):
        return {key: _map(item, change, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_map(item, change, (*path, index)) for index, item in enumerate(value)]
    return change(path, value) if isinstance(value, str) else value
