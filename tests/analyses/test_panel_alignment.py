from itertools import combinations

import numpy as np
import pytest

from analyses import panel
from analyses.errors import BadInput
from analyses.panel import Draws
from analyses.panel.procrustes import _shuffles
from tests.support.concepts import drifting_directions, rotated_copy, unit


def plain_deltas(a, b, probes):
    """In the full space, with nothing shared between fits."""
    deltas = []
    for held in range(len(a)):
        x, y = (np.delete(model, held, 0).reshape(-1, a.shape[-1]) for model in (a, b))
        left, _, right = np.linalg.svd(x.T @ y)
        rank = np.linalg.matrix_rank(x.T @ y)
        rotation = left[:, :rank] @ right[:rank]
        x, y = a[held, probes], b[held, probes]
        cosines = (unit(x @ rotation) @ y.T + x @ unit(y @ rotation.T).T) / 2
        deltas.append(np.trace(cosines) / 3 - (cosines.sum() - np.trace(cosines)) / 6)
    return np.array(deltas)


def pooled(models, seed, refits=39):
    aligned = [panel.align(a, b, Draws(seed, refits)) for a, b in combinations(models, 2)]
    return panel.alignment(aligned, Draws(seed, 100))


def beats_both_nulls(found):
    return found.low > 0 and found.p_layers < 0.05 and found.p_concepts < 0.05


@pytest.mark.parametrize("width", [12, 80])
def test_delta_and_its_nulls_equal_refits_in_the_full_space(width):
    a, b = unit(np.random.default_rng(0).normal(size=(2, 4, 10, width)))
    draws, probes = Draws(count=3), [2, 4, 6]
    found = panel.align(a, b, draws)
    assert np.allclose(found.delta, plain_deltas(a, b, probes))
    assert np.allclose(found.delta, panel.align(b, a, draws).delta)
    for null, order in zip(found.layer_null, _shuffles(10, draws, "shuffled layers"), strict=True):
        shuffled = (a[:, np.argsort(order)], b), (a, b[:, order])
        assert np.allclose(null, [plain_deltas(*two, probes).mean() for two in shuffled])
    orders = _shuffles(4, draws, "shuffled concepts")
    assert np.allclose(found.concept_null, [plain_deltas(a, b[o], probes).mean() for o in orders])


def test_the_deeper_model_is_thinned_to_the_same_depths():
    deep = unit(np.random.default_rng(0).normal(size=(3, 20, 4000)))
    assert np.allclose(panel.unrotated_delta(deep, deep[:, 1::2]), 1, atol=0.05)


def test_models_that_cannot_be_compared_are_refused():
    a = unit(np.ones((3, 6, 8)))
    for first, second in (a, a[..., :4]), (a, a[:, :3]), (a[:1], a[:1]):
        with pytest.raises(BadInput):
            panel.align(first, second, Draws(count=1))


def test_a_shared_geometry_is_supported_and_invisible_without_the_rotation():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        a = drifting_directions(rng, concepts=7)
        b = rotated_copy(rng, a)
        assert beats_both_nulls(pooled([a, b], seed))
        assert abs(panel.unrotated_delta(a, b).mean()) < 0.06


def shuffled_layers(rng, a):
    return rng.permutation([a, rotated_copy(rng, a)[:, rng.permutation(a.shape[1])]])


def shuffled_concepts(rng, a):
    return a, rotated_copy(rng, a)[rng.permutation(len(a))]


@pytest.mark.parametrize(("null", "published"), [(shuffled_layers, 0.3), (shuffled_concepts, 0.1)])
def test_shuffled_models_pass_the_published_test_but_not_the_refitted_nulls(null, published):
    results = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        results.append(pooled(null(rng, drifting_directions(rng, layers=6, width=30)), seed))
    assert np.mean([found.low > 0 for found in results]) > published
    assert sum(map(beats_both_nulls, results)) <= 4


def test_without_pairs_or_with_four_concepts_there_is_no_interval():
    assert np.isnan(panel.alignment([], Draws()).delta)
    rng = np.random.default_rng(0)
    a = drifting_directions(rng, concepts=4)
    found = pooled([a, rotated_copy(rng, a)], 0)
    assert found.delta > 0
    assert np.isnan(found.low)
