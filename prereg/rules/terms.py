"""A rule with its loops written out: operations on constants and measures."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True)
class Term:
    """Terms that compute the same thing in the same way are equal, wherever they were written."""

    operation: str
    """`constant`, `measure`, or a key of `evaluation.OPERATIONS`."""
    operands: tuple["Term", ...] = ()
    value: float = 0
    name: str = ""
    """A measure's dotted name."""
    source: ast.expr | None = field(default=None, compare=False, repr=False)

    @cached_property
    def size(self) -> int:
        return 1 + sum(operand.size for operand in self.operands)

    @cached_property
    def _hash(self) -> int:
        return hash((self.operation, self.operands, self.value, self.name))

    def __hash__(self) -> int:
        return self._hash

    def walk(self) -> Iterator["Term"]:
        """Itself and all the terms under it, from left to right."""
        pending = [self]
        while pending:
            yield (term := pending.pop())
            pending.extend(reversed(term.operands))

    def measures(self) -> set[str]:
        return {term.name for term in self.walk() if term.operation == "measure"}
