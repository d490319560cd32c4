"""Random well-typed rules over a few small measures, and every value those can take."""

from itertools import product

from hypothesis import strategies as st

from tests.support.rule_plans import catalogue_of

CATALOGUE = catalogue_of(
    {
        "a.i": ("int", -1, 2),
        "a.j": ("int", 0, 2),
        "a.x": ("float", 0, 1),
        "a.b": ("bool",),
        "a.s": ("layers", 1, 2),
    }
)
WORLDS = [
    dict(zip(CATALOGUE, values, strict=True))
    for values in product(
        range(-1, 3), range(3), [0, 0.1, 0.5, 1], [False, True], [[], [1], [2], [1, 2]]
    )
]
COMPARISONS = st.sampled_from(["<", "<=", ">", ">=", "==", "!="])


def form(template, *parts):
    return st.tuples(*parts).map(lambda chosen: template.format(*chosen))


def words(text):
    return st.sampled_from(text.split())


def logic(atoms):
    def extend(inner):
        return form("({}) {} ({})", inner, words("and or"), inner) | form("not ({})", inner)

    return st.recursive(atoms, extend, max_leaves=4)


def _numbers(inner):
    return st.one_of(
        form("({} {} {})", inner, words("+ - * /"), inner),
        form("{}({})", words("- abs"), inner),
        form("{}([{}, {}])", words("min max sum mean median"), inner, inner),
        form("{}([{} {} {}, a.b])", words("count sum mean"), inner, COMPARISONS, inner),
        form("sum([{} * k for k in [1, 2]])", inner),
    )


NUMBERS = st.recursive(
    words("a.i a.j a.x a.x 0 1 2 0.5 0.1 len(a.s) max(a.s)"), _numbers, max_leaves=4
)
SETS = words("a.s a.s {1} {1,2} {3} {a.j,2}")
RULES = logic(
    st.one_of(
        form("{} {} {}", NUMBERS, COMPARISONS, NUMBERS),
        form("{} {} {} {} {}", NUMBERS, COMPARISONS, NUMBERS, COMPARISONS, NUMBERS),
        form("{} {} {}", NUMBERS, st.sampled_from(["in", "not in"]), SETS),
        form("{} {} {}", SETS, COMPARISONS, SETS),
        form("a.b {} ({} > 0)", words("== !="), NUMBERS),
        words("a.b True False"),
    )
)
THRESHOLD_RULES = logic(form("{} {} {}", words("a.i a.j"), COMPARISONS, words("-1 0 0.5 1 2 3")))
"""Those on which the analysis of ranges is exact."""
