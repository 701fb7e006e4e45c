"""The settings of the authors' own code."""

from typing import Any

from torch import nn

from sb3_fail.discriminators import MMD


def paper_settings(n_iterations: int, overrides: dict[str, Any]) -> dict[str, Any]:
    """A separate 100-unit tanh network per step on raw observations, importance weights and a Gaussian kernel."""
    policy_kwargs = {"net_arch": [100], "activation_fn": nn.Tanh, "standardise": False}
    settings = {
        "discriminator": MMD("gaussian"),
        "estimator": "importance",
        "warm_start": "none",
        "stage_steps": 1,
        "n_iterations": n_iterations,
        "learning_rate": 1e-3,
    }
    return settings | overrides | {"policy_kwargs": policy_kwargs | (overrides.get("policy_kwargs") or {})}
