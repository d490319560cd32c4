"""Pydantic's complaints, as messages that name the field and suggest the nearest key."""

from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from prereg.errors import InputError, suggestion

Typed = TypeVar("Typed", bound=BaseModel)


def validate(kind: type[Typed], values: Any, *prefix: str) -> Typed:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, which adds nothing.
        unknown = [problem for problem in error.errors() if problem["type"] == "extra_forbidden"]
        lines = [_explain(kind, problem, prefix) for problem in unknown or error.errors()]
        raise InputError("\n".join(lines[:10])) from None


def _explain(kind: type[BaseModel], problem: ErrorDetails, prefix: tuple[str, ...]) -> str:
    path = [str(part) for part in (*prefix, *problem["loc"]) if part != "[key]"]
    field = ".".join(path)
    match problem["type"]:
        case "extra_forbidden":
            return f"{field} is not a known key.{suggestion(path[-1], _keys(kind, problem))}"
        case "model_type" | "dict_type":
            return f"{field} has to hold `key: value` lines, with a plain space after each colon."
        case "missing":
            return f"{field} is missing."
        case "string_type" if not isinstance(problem["input"], dict | list | None):
            return f"{field} has to be text, but YAML read it as {problem['input']}. Quote it."
        case "string_pattern_mismatch" if problem["loc"][-1] == "[key]":
            return f"{field}: a key starts with a letter, and has only letters, digits, _ and -."
    return f"{field}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}."


def _keys(kind: type[BaseModel], problem: ErrorDetails) -> list[str]:
    for part in problem["loc"][:-1]:
        if isinstance(part, str) and part in kind.model_fields:
            kind = next(_models_in(kind.model_fields[part].annotation), kind)
    return list(kind.model_fields)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
