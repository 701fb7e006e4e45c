"""What a network's outputs mean as actions.

Actions are float32 rows here: one index per dimension, or values in [-1, 1]. Training and a policy's ``forward``
use the PyTorch methods, and roll-ins and ``predict`` the NumPy ones.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch as th
import torch.nn.functional as F
from torch import Tensor

# Errors past this count linearly, so that a few badly predicted contacts do not drown the rest.
HUBER_WIDTH = 0.1
# The logit of a choice that a dimension does not have. Finite, so that zero times it is zero.
IMPOSSIBLE = -1e4
# The spread of a Gaussian policy before its tanh, from nearly deterministic to nearly uniform.
MIN_LOG_STD, MAX_LOG_STD = -6.0, 0.0
# The spread is fitted gently, so that it takes little of the network from the centre.
SPREAD_WEIGHT = 1e-3
# A deterministic action is a tanh that overshoots its bounds by this factor and is clipped, so it can reach them.
OVERSHOOT = 1.1
# Keeps actions where their density is finite.
EDGE = 1 - 1e-6
# Propensities and their ratios stay finite in float32 if their logarithms are within this.
LOG_RANGE = 40.0


class Head(ABC):
    """Actions of ``n_dimensions`` from ``n_outputs`` numbers. Models see an action as ``n_features`` numbers."""

    n_dimensions: int
    n_outputs: int
    n_features: int
    n_actions: float

    @abstractmethod
    def features(self, actions: Tensor) -> Tensor:
        """(..., n_dimensions) to (..., n_features)."""

    @abstractmethod
    def typical(self, outputs: Tensor) -> Tensor:
        """The features of the policy's central action, differentiably."""

    @abstractmethod
    def cloning_loss(self, outputs: Tensor, features: Tensor) -> Tensor:
        """How badly the outputs reproduce actions that are given by their (possibly averaged) features."""

    @abstractmethod
    def act(self, outputs: Tensor, deterministic: bool) -> Tensor:
        """``greedy`` or ``sample`` in PyTorch, in operations that can be traced and exported."""

    @abstractmethod
    def greedy(self, outputs: np.ndarray) -> np.ndarray:
        """The most likely actions."""

    @abstractmethod
    def uniform(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """n uniformly random actions."""

    @abstractmethod
    def explore(self, outputs: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
        """The policy's actions, disturbed by ``noise`` between 0 and 1."""

    def sample(self, outputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.greedy(outputs)

    def imagined(self, outputs: Tensor) -> Tensor:
        """The features of the greedy action, with a gradient."""
        return self.typical(outputs)

    def effort(self, outputs: Tensor) -> Tensor:
        """The mean square of the actions. Choices have no size."""
        return outputs.new_zeros(())

    def deterministic(self) -> Head:
        """The head without its spread, which has one output for each feature."""
        return self


class StochasticHead(Head):
    """A head whose actions have propensities: probabilities, or densities where actions are continuous."""

    uniform_propensity: float

    @abstractmethod
    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """Outputs (..., n, n_outputs) and m actions for each, (..., n, m, n_dimensions), to (..., n, m)."""

    def propensity(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """Of one action for each row. An action that was rounded to its bound may seem impossible, but was taken."""
        return self.log_prob(outputs, actions[..., None, :])[..., 0].clamp(-LOG_RANGE, LOG_RANGE).exp()

    @abstractmethod
    def divergence(self, outputs: Tensor, reference: Tensor) -> Tensor:
        """KL(outputs || reference), per row."""

    @abstractmethod
    def widened(self, outputs: Tensor) -> Tensor:
        """The outputs of a policy with the same centre that explores more."""

    @abstractmethod
    def softened(self, last_layer: Tensor) -> Tensor:
        """A last layer's weights, changed so that a new game can move a policy that has become certain."""

    @abstractmethod
    def tempered(self, matrix: Tensor, bias: Tensor, temperature: float) -> list[Tensor]:
        """A last layer with the same greedy actions, whose samples stray less from them at a temperature below 1."""

    @abstractmethod
    def distilling_loss(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        """How differently the outputs act from a teacher's."""


class Choices(StochasticHead):
    """Independent categorical dimensions, with ``counts`` choices each."""

    def __init__(self, counts: list[int]) -> None:
        self.counts, self.shape = counts, (len(counts), max(counts))
        self._batch_shape = (-1, *self.shape)
        self.n_dimensions, self.n_actions = len(counts), math.prod(counts)
        self.n_outputs = self.n_features = math.prod(self.shape)
        self.uniform_propensity = 1 / self.n_actions
        absent = np.arange(max(counts)) >= np.array(counts)[:, None]
        self.mask = np.where(absent, IMPOSSIBLE, 0).astype(np.float32) if absent.any() else None

    def every_action(self) -> Tensor:
        return th.tensor(list(np.ndindex(*self.counts)), dtype=th.float32)

    def _log_probs(self, outputs: Tensor) -> Tensor:
        """Laid out as (choices, ..., dimensions) inside: a softmax along a short last axis is several times slower."""
        logits = outputs.unflatten(-1, self.shape)
        if self.mask is not None:
            logits = logits + outputs.new_tensor(self.mask)
        return logits.movedim(-1, 0).log_softmax(0).movedim(0, -1).flatten(-2)

    def features(self, actions: Tensor) -> Tensor:
        return F.one_hot(actions.long(), self.shape[1]).flatten(-2).float()

    def typical(self, outputs: Tensor) -> Tensor:
        return self._log_probs(outputs).exp()

    def imagined(self, outputs: Tensor) -> Tensor:
        """A model knows only whole actions, so it is given one, with the gradient of the probabilities."""
        probabilities = self.typical(outputs)
        greedy = self.features(probabilities.unflatten(-1, self.shape).argmax(-1))
        return probabilities + (greedy - probabilities).detach()

    def cloning_loss(self, outputs: Tensor, features: Tensor) -> Tensor:
        return -(features * self._log_probs(outputs)).sum(-1).mean() / self.n_dimensions

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        columns = actions.long() + th.arange(0, self.n_outputs, self.shape[1], device=actions.device)
        return self._log_probs(outputs).gather(-1, columns.flatten(-2)).view(columns.shape).sum(-1)

    def divergence(self, outputs: Tensor, reference: Tensor) -> Tensor:
        log_probs = self._log_probs(outputs)
        return (log_probs.exp() * (log_probs - self._log_probs(reference))).sum(-1)

    def widened(self, outputs: Tensor) -> Tensor:
        return outputs / 4

    def softened(self, last_layer: Tensor) -> Tensor:
        return last_layer / 2

    def tempered(self, matrix: Tensor, bias: Tensor, temperature: float) -> list[Tensor]:
        return [matrix / temperature, bias / temperature]

    def distilling_loss(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        return self.cloning_loss(outputs, self.typical(teacher))

    def act(self, outputs: Tensor, deterministic: bool) -> Tensor:
        logits = outputs.reshape(self._batch_shape)
        if self.mask is not None:
            logits = logits + th.from_numpy(self.mask).to(outputs.device)
        if not deterministic:
            logits = logits - (-th.rand_like(logits).log()).log()
        return logits.argmax(-1)

    def greedy(self, outputs: np.ndarray) -> np.ndarray:
        logits = outputs.reshape(self._batch_shape)
        return (logits if self.mask is None else logits + self.mask).argmax(-1)

    def sample(self, outputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noisy = rng.gumbel(0.0, 1.0, outputs.shape)
        noisy += outputs
        return self.greedy(noisy)

    def uniform(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self.counts, size=(n, self.n_dimensions))

    def explore(self, outputs: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
        actions = self.greedy(outputs)
        return np.where(rng.random(actions.shape) < noise, self.uniform(len(actions), rng), actions)


class Bounded(Head):
    """Deterministic continuous actions: the tanh of the first ``n_dimensions`` outputs."""

    def __init__(self, n_dimensions: int, reach: float = OVERSHOOT) -> None:
        self.reach = reach
        self.n_dimensions = self.n_outputs = self.n_features = n_dimensions
        self.n_actions = math.inf

    def features(self, actions: Tensor) -> Tensor:
        return actions

    def typical(self, outputs: Tensor) -> Tensor:
        free = self.reach * outputs[..., : self.n_dimensions].tanh()
        return free + (free.clamp(-1, 1) - free).detach()

    def cloning_loss(self, outputs: Tensor, features: Tensor) -> Tensor:
        return F.smooth_l1_loss(self.typical(outputs), features, beta=HUBER_WIDTH)

    def effort(self, outputs: Tensor) -> Tensor:
        return outputs[..., : self.n_dimensions].tanh().square().mean()

    def act(self, outputs: Tensor, deterministic: bool) -> Tensor:
        return (self.reach * outputs[:, : self.n_dimensions].tanh()).clamp(-1, 1)

    def greedy(self, outputs: np.ndarray) -> np.ndarray:
        return _clip(self._free(outputs))

    def _free(self, outputs: np.ndarray) -> np.ndarray:
        return self.reach * np.tanh(outputs[:, : self.n_dimensions])

    def uniform(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(-EDGE, EDGE, (n, self.n_dimensions))

    def explore(self, outputs: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
        return _clip(rng.normal(self._free(outputs), noise))


class SquashedGaussian(Bounded, StochasticHead):
    """The tanh of a Gaussian. Nothing is clipped, so a propensity belongs to the action that was taken."""

    def __init__(self, n_dimensions: int, log_std_limits: tuple[float, float] = (MIN_LOG_STD, MAX_LOG_STD)) -> None:
        super().__init__(n_dimensions, reach=1.0)
        self.log_std_limits = log_std_limits
        self.n_outputs = 2 * n_dimensions
        self.uniform_propensity = 0.5**n_dimensions

    def deterministic(self) -> Head:
        return Bounded(self.n_dimensions)

    def _gaussian(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log deviation. The clamp passes gradients, so that a limit can be left again."""
        mean, log_std = outputs.chunk(2, -1)
        return mean, log_std + (log_std.clamp(*self.log_std_limits) - log_std).detach()

    def cloning_loss(self, outputs: Tensor, features: Tensor) -> Tensor:
        """The centre follows the actions, and the spread is as wide as what the centre misses."""
        with th.no_grad():
            miss = (self.typical(outputs) - features).abs().log().clamp(*self.log_std_limits)
        return self._regression_loss(outputs, features, miss)

    def distilling_loss(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        return self._regression_loss(outputs, self.typical(teacher), self._gaussian(teacher)[1])

    def _regression_loss(self, outputs: Tensor, centre: Tensor, log_std: Tensor) -> Tensor:
        spread_loss = F.mse_loss(outputs[..., self.n_dimensions :], log_std)
        return super().cloning_loss(outputs, centre) + SPREAD_WEIGHT * spread_loss

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        mean, log_std = self._gaussian(outputs[..., None, :])
        actions = actions.clamp(-EDGE, EDGE)
        gaussian = -0.5 * ((actions.atanh() - mean) / log_std.exp()).square() - log_std - 0.5 * math.log(2 * math.pi)
        return (gaussian - (-actions.square()).log1p()).sum(-1)

    def divergence(self, outputs: Tensor, reference: Tensor) -> Tensor:
        (mean, log_std), (centre, log_width) = self._gaussian(outputs), self._gaussian(reference)
        log_ratio = log_std - log_width
        return (0.5 * ((2 * log_ratio).exp() + ((mean - centre) / log_width.exp()).square() - 1) - log_ratio).sum(-1)

    def widened(self, outputs: Tensor) -> Tensor:
        mean, log_std = self._gaussian(outputs)
        return th.cat([mean, log_std + 1], -1)

    def softened(self, last_layer: Tensor) -> Tensor:
        mean, log_std = last_layer.chunk(2, -1)
        return th.cat([mean / 2, th.zeros_like(log_std)], -1)

    def tempered(self, matrix: Tensor, bias: Tensor, temperature: float) -> list[Tensor]:
        mean, log_std = bias.chunk(2, -1)
        return [matrix, th.cat([mean, log_std + math.log(temperature)], -1)]

    def act(self, outputs: Tensor, deterministic: bool) -> Tensor:
        if deterministic:
            return super().act(outputs, deterministic)
        mean, log_std = self._gaussian(outputs)
        return (mean + log_std.exp() * th.randn_like(mean)).tanh()

    def sample(self, outputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        mean, log_std = outputs[:, : self.n_dimensions], outputs[:, self.n_dimensions :]
        std = np.exp(_clip(log_std, *self.log_std_limits))
        return np.tanh(mean + std * rng.standard_normal(mean.shape, np.float32))


def _clip(values: np.ndarray, low: float = -1.0, high: float = 1.0) -> np.ndarray:
    """Several times faster than ``np.clip`` on a few values."""
    return np.minimum(np.maximum(values, low), high)
