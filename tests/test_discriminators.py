import itertools
import math

import numpy as np
import pytest
import torch as th

from benchmarks.oracles import solve_with_highs
from sb3_fail.discriminators import MMD, Lipschitz, Neural, Tabular, mmd


def sample(seed, n=14, total=1.0, shift=0.5):
    """Learner points with signed weights of this total, then expert points whose weights sum to -1."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(2 * n, 3)) + shift * (np.arange(2 * n) < n)[:, None]
    return th.tensor(points), th.tensor(np.append(total * rng.dirichlet(np.ones(n)), np.full(n, -1 / n)))


@pytest.mark.parametrize("kernel", ["energy", "gaussian"])
@pytest.mark.parametrize("total", [1.0, 0.2, 3.0])
def test_mmd_is_the_naive_double_sum(kernel, total):
    points, weights = sample(0, total=total)
    centre, bandwidth = points[weights < 0].mean(0), th.pdist(points).median()

    def k(x, y):
        if kernel == "gaussian":
            return math.exp(-((x.dist(y) / bandwidth) ** 2))
        return (points - centre).norm(dim=1).mean() + x.dist(centre) + y.dist(centre) - x.dist(y)

    pairs = itertools.product(zip(points, weights, strict=True), repeat=2)
    naive = sum(v * w * k(x, y) for (x, v), (y, w) in pairs)
    assert MMD(kernel).respond(points, weights)[0] == pytest.approx(math.sqrt(naive), rel=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_the_energy_kernel_is_positive_whatever_the_weights(seed):
    points, _ = sample(seed)
    weights = th.tensor(np.random.default_rng(seed).normal(seed % 3 - 1, size=len(points)))
    assert th.linalg.eigvalsh(mmd._energy(points[None], points[None])).min() > -1e-6
    assert MMD().respond(points, weights)[0] > 0
    assert MMD("gaussian").respond(points, weights)[0] > 0


@pytest.mark.parametrize("discriminator", [MMD(), MMD("gaussian"), Lipschitz(), Neural()])
def test_equal_samples_have_no_value_and_distant_ones_more_than_near_ones(discriminator):
    points, _ = sample(0)
    weights = th.cat([th.ones(28), -th.ones(28)]).double() / 28
    same, near, far = (discriminator.respond(th.cat([points + d, points]), weights, 0)[0] for d in (0, 0.3, 2))
    assert same == pytest.approx(0, abs=1e-4)
    assert 0.01 < near < far


def test_a_learner_with_no_weight_is_not_taken_for_an_expert_who_stands_at_one_point():
    value, _ = MMD().respond(th.tensor([[1.0], [0.0]]), th.tensor([0.0, -1.0]))
    assert value == pytest.approx(0.5**0.5)


def test_blocks_give_the_product_with_the_whole_gram_matrix():
    points, weights = sample(0)
    whole, in_blocks = (mmd._gram_product(mmd._energy, points[None], n)(weights[None]) for n in (10**6, 100))
    th.testing.assert_close(in_blocks, whole, atol=1e-6, rtol=0)


@pytest.mark.parametrize("constant", [0.2, 1.0, 5.0])
@pytest.mark.parametrize("total", [1.0, 0.0, 0.3, 2.5])
@pytest.mark.parametrize("seed", range(3))
def test_the_lipschitz_witness_is_feasible_and_optimal(constant, total, seed):
    points, weights = sample(seed, total=total)
    weights[0], points[1] = 0, points[-1]
    value, witness = Lipschitz(constant).respond(points, weights)
    assert value == pytest.approx(solve_with_highs(points.numpy(), weights.numpy(), constant), abs=1e-9)
    assert witness.abs().max() <= 1 + 1e-9
    assert (th.pdist(witness[:, None]) <= constant * th.pdist(points) + 1e-9).all()


def test_the_lipschitz_extension_agrees_at_the_points_and_stays_in_the_class():
    (points, weights), (others, _), discriminator = sample(0), sample(1), Lipschitz(0.7)
    _, witness = discriminator.respond(points, weights)
    everywhere = th.cat([points, 3 * others])
    extended = discriminator.extend(points, witness, everywhere)
    th.testing.assert_close(extended[: len(points)], witness)
    assert extended.abs().max() <= 1
    assert (th.pdist(extended[:, None]) <= 0.7 * th.pdist(everywhere) + 1e-9).all()


def tabular_value(discriminator, learner, expert):
    cells = np.array([[*discriminator.features(x), 0] for x in [*expert, *learner]], np.float32)
    weights = th.cat([th.full((len(expert),), -1 / len(expert)), th.full((len(learner),), 1 / len(learner))])
    return discriminator.respond(th.tensor(cells), weights)[0]


def test_the_tabular_value_is_the_l1_distance_between_cells():
    # (1/2, 1/2, 0) against (1/4, 1/4, 1/2).
    assert tabular_value(Tabular(), [0, 1], [0, 1, 2, 2]) == pytest.approx(1)


def test_only_a_restricted_class_tells_good_from_bad_on_the_mdp_of_theorem_3_2():
    """The expert's action leads uniformly into one half of a huge space, and the other action into the other half."""
    rng, half = np.random.default_rng(0), 10**9
    expert, good, bad = (rng.integers(half, size=30) + offset for offset in (half, half, 0))
    unrestricted = [tabular_value(Tabular(), learner, expert) for learner in (good, bad)]
    restricted = [tabular_value(Tabular(lambda x: x >= half), learner, expert) for learner in (good, bad)]
    assert unrestricted == pytest.approx([2, 2])
    assert restricted == pytest.approx([0, 2], abs=1e-6)


@pytest.mark.parametrize(
    "make", [lambda: MMD("cubic"), lambda: MMD(bandwidth=1), lambda: Lipschitz(0), lambda: Neural(0)]
)
def test_bad_settings_are_refused(make):
    with pytest.raises(ValueError, match="must be"):
        make()
