import itertools

import numpy as np
import pytest
import torch as th

from sb3_fail.discriminators import MMD
from sb3_fail.experience.transitions import Snapshot, Transitions
from sb3_fail.game.estimators import Importance
from sb3_fail.game.solvers import SOLVERS, Game, follow_the_regularised_leader
from sb3_fail.nn.heads import Choices
from sb3_fail.nn.soap import Soap


def two_arms(shares, oracle=None):
    """One game for each share: action a leads to the point a, and the expert is at the point 1 with that share."""
    n_games = len(shares)
    arms, halves = th.tensor([[0.0], [1.0]]).expand(n_games, 2, 1), th.full((n_games, 2), 0.5)
    rows, live = Transitions(arms, arms, halves, arms, halves, halves < 0), halves > 0
    expert = Snapshot(rows, live, th.tensor([[1 - share, share] for share in shares]))
    estimator = Importance(Choices([2]), Snapshot(rows, live, halves), expert, lambda states, _: states)
    oracle = oracle or MMD().oracle(estimator.points, estimator.expert_weights, None)
    game = Game(estimator, oracle, lambda weights: weights[0].expand(-1, 2, -1), th.ones(n_games, 1, dtype=th.bool))
    return game, [th.zeros(n_games, 1, 2)]


@pytest.mark.parametrize("solver", SOLVERS.values())
def test_solvers_find_the_experts_mixture_and_a_batch_is_independent_games(solver):
    shares = [0.2, 0.9]
    together = solver(*two_arms(shares), 200, 0.03)
    np.testing.assert_allclose(together.weights[0].softmax(-1)[:, 0, 1], shares, atol=0.02)
    alone = [solver(*two_arms([share]), 200, 0.03).weights[0] for share in shares]
    th.testing.assert_close(together.weights[0], th.cat(alone), atol=1e-3, rtol=0)


@pytest.mark.parametrize("solver", SOLVERS.values())
def test_the_lowest_valued_iterate_is_returned(solver):
    game, start = two_arms([0.3])
    respond, values = game.oracle, []

    def recording(weights):
        values.append(float((weights * respond(weights)).sum()))
        return respond(weights)

    game.oracle = recording
    solution = solver(game, start, 15, 0.5)
    assert solution.value.item() == pytest.approx(min(values))
    assert min(values) < values[-1]
    returned = game.estimator.weights(game.policy(solution.weights))
    assert (returned * respond(returned)).sum().item() == pytest.approx(min(values))


def alternating_losses():
    """After a half-sized first round, the arm that has done better so far is always the one that loses next."""
    return itertools.chain([[0.5, 0.0]], itertools.cycle([[0.0, 1.0], [1.0, 0.0]]))


def regret_of_following_the_leader(n_rounds):
    losses = np.array(list(itertools.islice(alternating_losses(), n_rounds)))
    leaders = (losses.cumsum(0) - losses).argmin(1)
    return (losses[np.arange(n_rounds), leaders].sum() - losses.sum(0).min()) / n_rounds


def regret_of_our_update(n_rounds):
    losses = alternating_losses()
    # Centred, since with importance weights a sample's best action is otherwise just "not the one that was taken".
    game, start = two_arms([0.5], lambda _: th.tensor([[*(loss := next(losses)), *loss]]) - 0.5)
    return follow_the_regularised_leader(game, start, n_rounds, 0.02).regret.item()


def test_following_the_leader_has_linear_regret_where_ours_vanishes():
    assert regret_of_following_the_leader(25) > 0.45 < regret_of_following_the_leader(400)
    early, late = regret_of_our_update(25), regret_of_our_update(400)
    assert late < early / 2
    assert 0 <= late < 0.05


def test_soap_solves_an_ill_conditioned_regression_that_adam_does_not():
    generator = th.Generator().manual_seed(0)
    rotation = th.linalg.qr(th.randn(8, 8, generator=generator)).Q
    x = th.randn(200, 8, generator=generator) * th.logspace(0, -2, 8) @ rotation
    truth = th.randn(8, 4, generator=generator)
    ours, theirs = (th.zeros(8, 4, requires_grad=True) for _ in range(2))
    soap, adam = Soap([ours]), th.optim.Adam([theirs])
    for rate in np.linspace(0.1, 0.001, 150):
        soap.descend((x @ (ours - truth)).square().mean(), rate)
        adam.param_groups[0]["lr"] = rate
        adam.zero_grad()
        (x @ (theirs - truth)).square().mean().backward()
        adam.step()
    assert (ours - truth).norm() < 0.1 * (theirs - truth).norm()
