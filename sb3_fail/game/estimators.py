"""Estimators of the game's utility (eq. 19), for G games at once.

Each turns a policy into signed weights on a fixed set of points, so that u(pi, f) = sum(weights * f(points)).
The points do not depend on the policy, so whatever a discriminator computes from them is computed once a game.
"""

from collections.abc import Callable

import numpy as np
import torch as th
from torch import Tensor

from sb3_fail.experience.transitions import Snapshot
from sb3_fail.nn.heads import Choices, StochasticHead

Embed = Callable[[Tensor, Tensor | None], Tensor]
"""From states and whether they are final (None: the model guesses) to the points that a discriminator sees."""
Model = Callable[[Tensor, Tensor], Tensor]

# The model is asked about every action if there are no more than this, and otherwise about a sample.
# A sample that is drawn afresh for each policy can be smaller.
MAX_ENUMERATED, N_LASTING, N_FRESH = 25, 16, 4
# The largest weight on the model's error. Uniform probes of enumerated actions never exceed it.
MAX_CORRECTION = float(MAX_ENUMERATED)


class Importance:
    """Eq. 19 as written: each observed next state, weighted by pi(a | x) / p, against the expert's.

    Points (G, N, D) are the learner's n next states, then the expert's.
    """

    def __init__(self, head: StochasticHead, learner: Snapshot, expert: Snapshot, embed: Embed) -> None:
        self.head, self.rows = head, learner.rows
        self.mass = learner.mass * learner.live
        # No policy changes an episode that has already terminated.
        self.absorbed, self.expert_mass = learner.mass - self.mass, expert.mass
        sides = learner.rows, expert.rows
        self.points = th.cat([embed(side.next_states, side.terminated) for side in sides], 1)
        self.taken = self.rows.actions[:, :, None]

    @property
    def expert_weights(self) -> Tensor:
        """(G, N): the expert's distribution over the points."""
        weights = th.zeros_like(self.points[..., 0])
        n = self.mass.shape[1]
        weights[:, n : n + self.expert_mass.shape[1]] = self.expert_mass
        return weights

    def ratios(self, outputs: Tensor) -> Tensor:
        """(G, n): pi(a | x) / p."""
        return self.head.propensity(outputs, self.rows.actions) / self.rows.propensities

    def weights(self, outputs: Tensor) -> Tensor:
        """From the policy's outputs (G, n, n_outputs) to signed weights (G, N)."""
        return th.cat([self.mass * self.ratios(outputs) + self.absorbed, -self.expert_mass], 1)

    def truncate(self) -> None:
        """Trade a little bias for less variance, where there is a model to fall back on."""

    def stakes(self, witness: Tensor) -> Tensor:
        """(G,): how much the choice of action changes the witness, as a root mean square."""
        return _deviation(witness[:, : self.mass.shape[1]], self.mass)

    def lowest(self, witness: Tensor) -> Tensor:
        """(G,): the utility under the best of finitely many actions for each sample, which no policy beats."""
        observed = witness[:, : self.mass.shape[1]]
        return self._fixed(witness) + (self.mass * observed.clamp_max(0) / self.rows.propensities).sum(1)

    def _fixed(self, witness: Tensor) -> Tensor:
        weights = th.cat([self.absorbed, -self.expert_mass], 1)
        return (weights * witness[:, : weights.shape[1]]).sum(1)


class DoublyRobust(Importance):
    """The model's prediction for every action, corrected by its importance-weighted error on the action taken.

    With enumerated actions it is unbiased whatever the model, for a fixed policy and witness. Further points follow
    those of ``Importance``: the predictions for the n actions taken, then for the n * m candidates.

    :param start: the outputs of the policy that sampled candidates are drawn for.
    :param lasting: whether they also have to serve the policies that come after it.
    """

    largest_correction = MAX_CORRECTION

    def __init__(
        self,
        head: StochasticHead,
        learner: Snapshot,
        expert: Snapshot,
        embed: Embed,
        model: Model,
        start: Tensor,
        rng: np.random.Generator,
        lasting: bool = True,
    ) -> None:
        super().__init__(head, learner, expert, embed)
        candidates, self.log_proposal = _candidates(head, start, lasting, rng)
        self.actions = th.cat([self.taken, candidates], 2)
        states = self.rows.states[:, :, None].expand(-1, -1, self.actions.shape[2], -1)
        predicted = embed(model(states, head.features(self.actions)), None)
        self.n_observed = self.points.shape[1]
        self.points = th.cat([self.points, predicted[:, :, 0], predicted[:, :, 1:].flatten(1, 2)], 1)

    def weights(self, outputs: Tensor) -> Tensor:
        log_probs = self.head.log_prob(outputs, self.actions)
        ratios = log_probs[..., 0] - self.rows.propensities.log()
        correction = self.mass * ratios.clamp_max(np.log(self.largest_correction)).exp()
        direct = self.mass[..., None] * (log_probs[..., 1:] - self.log_proposal).softmax(-1)
        return th.cat([correction + self.absorbed, -self.expert_mass, -correction, direct.flatten(1)], 1)

    def truncate(self) -> None:
        """Limit weights to the root of the number of probes, so that one probe cannot decide between two policies."""
        self.largest_correction = min(self.mass.shape[1] ** 0.5, MAX_CORRECTION)

    def _split(self, witness: Tensor) -> tuple[Tensor, Tensor]:
        """The witness of the model's errors (G, n) and of its predictions for the candidates (G, n, m)."""
        n, predicted = self.mass.shape[1], witness[:, self.n_observed :]
        return witness[:, :n] - predicted[:, :n], predicted[:, n:].unflatten(1, (n, -1))

    def stakes(self, witness: Tensor) -> Tensor:
        errors, candidates = self._split(witness)
        return (self.mass * (candidates.var(-1, correction=0) + errors.square())).sum(1).sqrt()

    def lowest(self, witness: Tensor) -> Tensor:
        errors, candidates = self._split(witness)
        correction = errors * self.rows.propensities.reciprocal().clamp_max(self.largest_correction)
        if is_enumerated(self.head):
            costs = candidates + (self.actions[:, :, 1:] == self.taken).all(-1) * correction[..., None]
        else:
            costs = candidates + correction.clamp_max(0)[..., None]
        return self._fixed(witness) + (self.mass * costs.amin(-1)).sum(1)


def is_enumerated(head: StochasticHead, lasting: bool = True) -> bool:
    return head.n_actions <= (MAX_ENUMERATED if lasting else N_FRESH)


def n_candidates(head: StochasticHead, lasting: bool) -> int:
    return int(head.n_actions) if is_enumerated(head, lasting) else N_LASTING if lasting else N_FRESH


def _candidates(head: StochasticHead, start: Tensor, lasting: bool, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Actions (G, n, m, n_dimensions) to ask the model about, and the log propensity of each, up to a constant.

    A sample comes from the policy at the start. Half of a lasting one comes from a wider policy.
    """
    if isinstance(head, Choices) and is_enumerated(head, lasting):
        return head.every_action().to(start.device).expand(*start.shape[:2], -1, -1), start.new_zeros(())
    proposals = (start, head.widened(start)) if lasting else (start,)
    outputs = th.stack(proposals, 2).repeat_interleave(n_candidates(head, lasting) // len(proposals), 2)
    drawn = head.sample(outputs.flatten(0, 2).cpu().numpy(), rng)
    actions = start.new_tensor(drawn).unflatten(0, outputs.shape[:3])
    return actions, th.stack([head.log_prob(proposal, actions) for proposal in proposals]).logsumexp(0)


def _deviation(values: Tensor, mass: Tensor) -> Tensor:
    mean = (mass * values).sum(1, keepdim=True) / mass.sum(1, keepdim=True).clamp_min(1e-12)
    return (mass * (values - mean).square()).sum(1).sqrt()
