import pytest
import torch as th

from sb3_fail.algorithms import step_games
from sb3_fail.nn import cloning

th.set_num_threads(1)


@pytest.fixture(autouse=True)
def little_effort(request, monkeypatch):
    """Most tests are about plumbing, for which a few updates do."""
    if "full_effort" not in request.keywords:
        for module, settings in [
            (
                step_games,
                {
                    "STEADY_UPDATES": 3,
                    "FADING_UPDATES": 2,
                    "SCOUTING_UPDATES": 3,
                    "GUIDED_ITERATIONS": 3,
                    "ITERATIONS": 3,
                },
            ),
            (cloning, {"DISTILLING_UPDATES": 3}),
        ]:
            for name, value in settings.items():
                monkeypatch.setattr(module, name, value)
