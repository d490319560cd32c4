"""Whether any values within the measures' ranges make a condition true.

The search splits on undecided comparisons until bounds settle each case. Its cases cover all
values, so "no" is a proof. "Yes" means that bounds found no contradiction.
"""

import math

from prereg.rules.evaluation import COMPARISONS
from prereg.rules.kinds import Kinds
from prereg.rules.spans import FALSE, TRUE, Impossible, Span, Spans, order
from prereg.rules.terms import Term

# Counted in terms visited and not in seconds, so that every machine gives the same answer.
_EFFORT = 20_000
_FEWEST_CASES = 8


def can_hold(condition: Term, kinds: Kinds) -> bool | None:
    """None if there are too many cases to tell."""
    pending: list[dict[Term, Span]] = [{}]
    for _ in range(max(_EFFORT // condition.size, _FEWEST_CASES)):
        assumed = pending.pop()
        spans = Spans(kinds, assumed)
        try:
            truth = spans.of(condition)
        except Impossible:
            truth = FALSE
        if truth == TRUE:
            return True
        if truth != FALSE:
            subject, parts = _split(condition, spans)
            pending += [assumed | {subject: part} for part in parts]
        if not pending:
            return False
    return None


def _split(undecided: Term, spans: Spans) -> tuple[Term, list[Span]]:
    """A term that the condition turns on, and parts that cover its span."""
    for operand in undecided.operands:
        if spans.kinds.of(operand) == "bool" and not spans.of(operand).fixed:
            return _split(operand, spans)
    if undecided.operation not in COMPARISONS or spans.kinds.of(undecided.operands[0]) == "layers":
        return undecided, [FALSE, TRUE]
    left, right = undecided.operands
    for subject, other in (left, right), (right, left):
        if (pivot := spans.of(other)).fixed:
            low, high = spans.of(subject)
            below = Span(low, math.nextafter(pivot.low, -math.inf))
            return subject, [pivot, below, Span(math.nextafter(pivot.low, math.inf), high)]
    return order(left, right), [Span(sign, sign) for sign in (0, -1, 1)]
