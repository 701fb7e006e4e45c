import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from stable_baselines3 import PPO, SAC

from sb3_fail import FAIL, Demonstrations, LookaheadFAIL
from sb3_fail.cli import main
from sb3_fail.evaluation import evaluate
from tests.support import POINT, point_expert, record, vec_env

ENV, EXPERT = f"benchmarks.toys:{POINT}", "tests.support:point_expert"
ROOT = os.getcwd()


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{n};{x};{y};1" for n, episode in enumerate(record().episodes) for x, y in episode]
    (tmp_path / "mine.csv").write_text("\n".join(["Episode;$x^$;y;reward", *rows]))


def train(*more):
    return main(["train", ENV, "-o", "run", "--episodes", "3", "--quiet", *more])


def test_a_table_goes_in_and_a_policy_and_its_plot_come_out(tmp_path, capsys):
    assert train("-d", "mine.csv", "--steps", "3e2") == 0
    printed = capsys.readouterr().out
    assert "Training FAIL" in printed
    assert "expert not recorded" in printed
    assert (tmp_path / "run" / "report.png").read_bytes().startswith(b"\x89PNG")
    assert main(["eval", "run", "--episodes", "3", "--plot", "again.svg"]) == 0
    assert capsys.readouterr().out.splitlines()[0] in printed
    assert main(["inspect", "run"]) == main(["inspect", "mine.csv", "--env", ENV]) == 0
    assert capsys.readouterr().out.count("$x^$ ") == 2


def test_a_run_is_replaced_only_when_asked_and_only_by_one_that_starts(tmp_path, capsys):
    options = "-d", "mine.csv", "--steps", "200", "-a", "LookaheadFAIL"
    train(*options)
    before = (tmp_path / "run" / "model.zip").read_bytes()
    assert train(*options) == train("--overwrite") == 1
    errors = capsys.readouterr().err
    assert "already holds a run" in errors
    assert "No demonstrations are bundled" in errors
    assert (tmp_path / "run" / "model.zip").read_bytes() == before
    assert train("--resume", "--steps", "300") == 0
    assert LookaheadFAIL.load("run/model").num_timesteps == 300


def test_an_expert_means_ifail(capsys):
    assert train("--expert", EXPERT, "--steps", "300") == train("--resume") == main(["eval", "run"]) == 0
    assert "Training IFAIL" in capsys.readouterr().out


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_recording_any_sb3_checkpoint(algorithm):
    (expert := algorithm("MlpPolicy", vec_env(), **{"buffer_size": 9} if algorithm is SAC else {})).save("expert")
    command = ["record", ENV, "--expert", "expert.zip", "-o", "demos.npz", "--episodes", "2"]
    assert [main(command), main(command)] == [0, 1]
    expected = Demonstrations.record(expert, vec_env(), 2, seed=0)
    np.testing.assert_array_equal(Demonstrations.load("demos.npz").episodes, expected.episodes)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["train", "Nowhere-v0"], "Nowhere"),
        (["train", "no_module:Task-v0"], "no_module"),
        (["train", ENV, "-d", "absent.csv"], "absent.csv"),
        (["train", "CartPole-v1", "-d", "mine.csv"], "shape"),
        (["train", ENV, "--resume"], "holds no run"),
        (["train", ENV, "--env-kwargs", '{"colour": 1}'], "--env-kwargs"),
        (["train", ENV, "-d", "mine.csv", "--options", '{"colour": 1}'], "--options"),
        (["train", ENV, "-a", "IFAIL"], "needs --expert"),
        (["eval", "mine.csv"], "not a whole checkpoint"),
        (["record", ENV, "-o", "x.npz", "--expert", "os:nothing"], "nothing"),
    ],
)
def test_mistakes_get_a_message_and_no_traceback(command, message, capsys):
    assert main(command) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_an_interrupted_or_killed_run_resumes(number, status, tmp_path):
    command = [sys.executable, "-m", "sb3_fail", "train", ENV, "-d", "mine.csv", "-o", "run", "--steps", "600"]
    process = subprocess.Popen([*command, "--checkpoint-seconds", "0"], env=os.environ | {"PYTHONPATH": ROOT})
    while not (tmp_path / "run" / "run.json").exists() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(number)
    assert process.wait() == status
    assert FAIL.load("run/model").policy.n_trained < 6
    assert train("--resume") == 0
    assert FAIL.load("run/model").policy.n_trained == 6


def test_the_distance_tells_the_expert_from_an_idler_without_rewards():
    demos, env = record(n_episodes=30), vec_env(reward_scale=0)
    expert, idler = (evaluate(policy, env, demos, 30) for policy in (point_expert, lambda _: np.float32([5, -2])))
    assert len(expert.learner) == len(expert.expert) == 7
    assert expert.learner.mean() == pytest.approx(expert.expert.mean(), rel=0.3)
    assert idler.learner[-1] > 1 > 100 * expert.learner[-1]
    assert evaluate(point_expert, env, demos[:1]).expert is None
