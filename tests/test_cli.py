import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import VecNormalize

import sb3_fail
from benchmarks.toys import Point
from sb3_fail import FAIL, IFAIL, Demonstrations, LookaheadFAIL, cli
from sb3_fail.cli.film import film
from sb3_fail.cli.runs import Run
from tests.support import LITTLE_EFFORT, POINT, QUICK, build, record, vec_env

ENV, EXPERT = f"benchmarks.toys:{POINT}", "tests.support:point_expert"
ROOT = os.getcwd()
PROBED, ENDLESS = "tests/Probed-v0", "tests/Endless-v0"


class Probed(Point):
    """The point task, which shows itself, and can be made to fail at a step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, fails_at=None, render_mode=None, server=None, **options):
        super().__init__(**options)
        self.fails_at, self.render_mode, self.steps = fails_at, render_mode, itertools.count(1)

    def step(self, action):
        if next(self.steps) == self.fails_at:
            raise OSError("simulator \x1b[2J lost")
        return super().step(action)

    def render(self):
        return self._observe("image")[:35]


gym.register(PROBED, Probed, max_episode_steps=6)
gym.register(ENDLESS, Probed)


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{n};{x};{y};1" for n, episode in enumerate(record().episodes) for x, y in episode]
    (tmp_path / "mine.csv").write_text("\n".join(["Episode;$x^$;y;reward", *rows]))


def main(words):
    """The exit status, but for the verdict on the policy, which most of these runs are too short to train."""
    status = cli.main(words)
    return 0 if status == cli.NOT_IMITATED else status


def train(*more, env=ENV):
    return main(["train", env, "-o", "run", "--episodes", "3", "--quiet", *more])


def little(algorithm):
    return "--options", json.dumps(LITTLE_EFFORT.get(algorithm, {}))


def begin(*more, env=ENV, steps=100):
    options = "-a", "LookaheadFAIL", *little(LookaheadFAIL)
    return train("-d", "mine.csv", *options, "--steps", str(steps), *more, env=env)


def contents():
    return {path.name: path.read_bytes() for path in Path("run").iterdir() if path.name != ".lock"}


def test_a_table_goes_in_and_a_policy_and_its_plot_come_out(tmp_path, capsys):
    assert train("-d", "mine.csv", "--steps", "3e2", *little(FAIL)) == 0
    printed = capsys.readouterr().out
    assert "Training FAIL" in printed
    assert "expert not recorded" in printed
    assert (tmp_path / "run" / "report.png").read_bytes().startswith(b"\x89PNG")
    assert main(["eval", "run", "--episodes", "3", "--plot", "again.svg"]) == 0
    assert capsys.readouterr().out.splitlines()[0] in printed
    assert main(["inspect", "run"]) == main(["inspect", "mine.csv", "--env", ENV]) == 0
    assert capsys.readouterr().out.count("$x^$ ") == 2


def test_a_run_is_replaced_only_when_asked_and_only_by_one_that_starts(tmp_path, capsys):
    options = "-d", "mine.csv", "--steps", "200", "-a", "LookaheadFAIL", *little(LookaheadFAIL)
    train(*options)
    before = (tmp_path / "run" / "model.zip").read_bytes()
    assert train(*options) == train("--overwrite") == 1
    errors = capsys.readouterr().err
    assert "already holds a run" in errors
    assert "No demonstrations are bundled" in errors
    assert (tmp_path / "run" / "model.zip").read_bytes() == before
    assert train("--resume", "--steps", "300") == 0
    assert LookaheadFAIL.load("run/model").num_timesteps == 300


def test_a_run_that_has_not_trained_replaces_nothing(capsys):
    begin(env=PROBED)
    before = contents()
    assert begin("--overwrite", "--env-kwargs", '{"fails_at": 2}', env=PROBED) == 1
    assert begin("--overwrite", steps=1) == 1
    assert "is kept" in capsys.readouterr().err
    assert contents() == before
    assert begin("--overwrite", steps=120) == 0
    assert (LookaheadFAIL.load("run/model").num_timesteps, Run(Path("run")).settings()["env"]) == (120, ENV)


def test_a_crash_is_saved_and_keeps_its_traceback(capsys):
    handler = signal.getsignal(signal.SIGTERM)
    assert begin("--env-kwargs", '{"fails_at": 71}', env=PROBED) == 1
    errors = capsys.readouterr().err
    assert f'File "{__file__}"' in errors
    assert r"OSError: simulator \x1b[2J lost" in errors
    assert LookaheadFAIL.load("run/model").num_timesteps == 70
    assert signal.getsignal(signal.SIGTERM) is handler
    assert train("--resume", env=PROBED) == 0


def test_two_runs_cannot_share_a_folder(capsys):
    with Run(Path("run")).held():
        assert begin() == begin("--overwrite") == train("--resume") == 1
    assert capsys.readouterr().err.count("Another run is using") == 3

    def slow_to_start():
        assert begin(steps=120) == 0
        return Probed()

    gym.register("tests/Slow-v0", slow_to_start, max_episode_steps=6)
    assert begin(env="tests/Slow-v0") == 1
    assert LookaheadFAIL.load("run/model").num_timesteps == 120


@pytest.mark.parametrize("n_renames", range(4))
def test_a_kill_between_any_two_renames_leaves_the_old_run_or_the_new_one(n_renames, monkeypatch):
    folder, rename, renames = Run(Path("run")), Path.replace, itertools.count()
    begin()

    def copy_and_rename(draft, target):
        if next(renames) == n_renames:
            shutil.copytree("run", "killed")
        return rename(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_and_rename)
        folder.replace(build(FAIL), folder.settings() | {"env": PROBED, "steps": 300})
    shutil.rmtree("run")
    rename(Path("killed"), "run")
    algorithm, env = (LookaheadFAIL, ENV) if n_renames < 2 else (FAIL, PROBED)
    assert algorithm.load(folder.checkpoint)
    assert folder.settings()["env"] == env
    assert train("--resume", env=env) == 0
    assert contents().keys() == {"model.zip", "run.json", "report.png"}


def test_resuming_follows_each_option_or_refuses_it(capsys):
    begin("--horizon", "5", "--env-kwargs", '{"noise": 0.1}')
    assert begin("--horizon", "5", "--env-kwargs", '{"noise": 0.1}', "--resume", steps=110) == 0
    assert "Going on with" not in capsys.readouterr().out
    before = contents()
    for change in (["-a", "FAIL"], ["--horizon", "4"], ["--env-kwargs", '{"noise": 0}'], ["--expert", EXPERT]):
        assert train("--resume", *change) == 1
        assert change[0].strip("-") in capsys.readouterr().err
    assert train("--resume", "-d", "absent.csv") == train("--resume", "--options", '{"colour": 1}') == 1
    assert contents() == before
    record(n_episodes=3).save("more.npz")
    assert train("--resume", "-d", "more.npz", "--n-envs", "2", "--options", '{"learning_rate": 0.5}') == 0
    model = LookaheadFAIL.load("run/model")
    assert (len(model.demonstrations), model.n_envs, model.learning_rate) == (3, 2, 0.5)


def test_a_run_of_an_earlier_release_resumes():
    os.mkdir("run")
    shutil.copy(f"{ROOT}/tests/fixtures/LookaheadFAIL-format2-sb3_2.9.2.zip", "run/model.zip")
    settings = {"env": ENV, "env_kwargs": {}, "n_envs": 1, "steps": 160, "expert": None, "vec_normalize": None}
    Path("run/run.json").write_text(json.dumps(settings))
    assert main(["inspect", "run"]) == train("--resume") == 0
    assert LookaheadFAIL.load("run/model").num_timesteps == 160


def test_eval_keeps_the_keywords_of_the_runs_environment(capsys):
    begin("--env-kwargs", '{"reward_scale": 0}')
    for words in ["run", "--env", POINT], ["run/model.zip"], ["run", "--env", PROBED]:
        capsys.readouterr()
        assert main(["eval", *words, "--episodes", "2"]) == 0
        printed = capsys.readouterr().out
        assert ("learner 0.00," in printed) == (PROBED not in words) == ("without the reward_scale" not in printed)


def test_a_runs_folder_keeps_no_secret_and_asks_for_it_again(capsys):
    again = "--env-kwargs", '{"server": {"password": "made-up"}}'
    assert begin("--env-kwargs", '{"noise": 0.1, "server": {"password": "made-up"}}', env=PROBED) == 0
    assert main(["eval", "run"]) == train("--resume", env=PROBED) == 1
    assert capsys.readouterr().err.count("Pass server again") == 2
    assert main(["eval", "run", "--episodes", "1", *again]) == train("--resume", *again, env=PROBED) == 0
    assert Run(Path("run")).settings()["env_kwargs"] == {"noise": 0.1}
    assert not any(b"made-up" in content for content in contents().values())


def test_nan_from_the_environment_fails_the_run_and_keeps_good_weights(monkeypatch, capsys):
    observe, calls = Probed._observe, itertools.count()
    monkeypatch.setattr(Probed, "_observe", lambda env: observe(env) * (np.nan if next(calls) == 160 else 1))
    assert begin(env=PROBED, steps=200) == 1
    assert "NaN" in capsys.readouterr().err
    model = LookaheadFAIL.load("run/model")
    assert model.num_timesteps > 40
    assert all(weight.isfinite().all() for weight in model.policy.parameters())


def test_an_environment_with_no_time_limit_is_played_up_to_the_horizon():
    assert main(["record", ENDLESS, "--expert", EXPERT, "--horizon", "7", "-o", "demos.npz"]) == 0
    assert train("-d", "demos.npz", "--steps", "300", *little(FAIL), env=ENDLESS) == 0
    assert main(["eval", "run", "--episodes", "2"]) == 0
    assert FAIL.load("run/model").horizon == 7


def test_progress_shows_in_a_log(capsys):
    options = "-a", "LookaheadFAIL", *little(LookaheadFAIL)
    assert main(["train", ENV, "-d", "mine.csv", *options, "--steps", "100", "--episodes", "1"]) == 0
    assert "\n50 of 100 steps, " in capsys.readouterr().out


def test_control_characters_are_spelt_out_wherever_they_come_from(capsys):
    hostile = "\x1b]0;title\x07\r\x9b\u202e"
    Demonstrations(record().episodes, metadata={"columns": [f"x\n{hostile}", "y"], "env_id": hostile}).save("odd.npz")
    main(["inspect", "odd.npz"])
    main(["inspect", hostile])
    with pytest.raises(SystemExit):
        main(["inspect", "odd.npz", hostile])
    printed = "".join(capsys.readouterr())
    assert printed.replace("\n", "").isprintable()
    assert r"x\n\x1b]0;title\x07\r\x9b\u202e " in printed


def test_a_checkpoints_code_runs_only_if_it_is_allowed(capsys):
    class Marker:
        def __reduce__(self):
            return os.makedirs, ("ran", 0o777, True)

    model = build(FAIL)
    model.note = Marker()
    model.save("model")
    evaluating = ["eval", "model.zip", "--env", ENV, "--episodes", "1"]
    assert main(["inspect", "model.zip", "--allow-pickle"]) == 0
    assert main(evaluating) == main(["record", ENV, "--expert", "model.zip", "-o", "x.npz"]) == 1
    assert capsys.readouterr().err.count("--allow-pickle") == 2
    assert not os.path.exists("ran")
    assert main([*evaluating, "--allow-pickle"]) == 0
    assert os.path.exists("ran")


@pytest.mark.parametrize("suffix", ["mp4", "webm", "gif"])
def test_eval_films_an_episode(suffix):
    av = pytest.importorskip("av")
    build(FAIL).save("model")
    command = ["eval", "model.zip", "--env", PROBED, "--episodes", "1", "--video", f"film.{suffix}"]
    assert [main(command), main(command)] == [0, 1]
    frames = list(av.open(f"film.{suffix}").decode(video=0))
    assert (len(frames), frames[-1].time) == (7, pytest.approx(0.6))
    env = gym.make(PROBED, render_mode="rgb_array")
    env.reset(seed=1_000_000)
    assert abs(frames[0].to_ndarray(format="rgb24")[:35].astype(int) - env.render()).mean() < 2


def test_the_expert_is_filmed_beside_the_learner_in_real_time():
    av = pytest.importorskip("av")
    fading = np.arange(0, 250, 10, dtype=np.uint8)[:, None, None, None] * np.ones((70, 40, 3), np.uint8)
    demos = Demonstrations([fading], fps=20, video=True)
    film(build(FAIL), gym.make(PROBED, render_mode="rgb_array"), 0, 0.1, demos, Path("both.mp4"))
    frames = np.array([frame.to_ndarray(format="rgb24") for frame in av.open("both.mp4").decode(video=0)])
    assert frames.shape == (13, 36, 36 + 20, 3)
    np.testing.assert_allclose(frames[:, :, 40:].mean((1, 2, 3)), 20 * np.arange(13), atol=5)


def test_options_say_how_to_read_a_recording(capsys):
    np.save("rows.npy", np.random.default_rng(0).normal(size=(2, 11, 4)))
    assert main(["inspect", "rows.npy", "--coordinates", "0:3", "12", "--fps", "20", "--clips"]) == 0
    printed = capsys.readouterr().out
    assert all(fact in printed for fact in ("2 clips", "1 s in all", "coordinates [0, 1, 2, 12]"))


def test_inspect_names_a_motionless_episode(capsys):
    waves = [np.sin(np.arange(60)[:, None] / 3 + [phase, phase + 1]) for phase in range(6)]
    Demonstrations([*waves[:4], np.zeros((60, 2)), *waves[4:]]).save("demos.npz")
    assert main(["inspect", "demos.npz"]) == 0
    assert re.findall(r"Episode \d+ is \w+", capsys.readouterr().out) == ["Episode 4 is motionless"]


def test_a_run_is_exported_as_onnx():
    runtime = pytest.importorskip("onnxruntime")
    begin()
    command = ["export", "run", "--out", "policy.onnx"]
    assert [main(command), main(command), main(["export", "run", "-o", "run/model.zip", "--overwrite"])] == [0, 1, 1]
    observations = vec_env(3).reset()
    (actions,) = runtime.InferenceSession("policy.onnx").run(["action"], {"observation": observations})
    expected, _ = LookaheadFAIL.load("run/model").predict(observations, deterministic=True)
    np.testing.assert_allclose(actions, expected, atol=1e-4)


def test_the_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"sb3-fail {sb3_fail.__version__}\n"


def test_an_expert_means_ifail(capsys):
    assert train("--expert", EXPERT, "--steps", "300", *little(IFAIL)) == 0
    assert train("--resume") == main(["eval", "run"]) == 0
    assert "Training IFAIL" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["PPO", "SAC", "ARS", "RecurrentPPO"])
def test_recording_any_sb3_checkpoint(name):
    algorithm = {"PPO": PPO, "SAC": SAC}.get(name) or getattr(pytest.importorskip("sb3_contrib"), name)
    policy = "MlpLstmPolicy" if name == "RecurrentPPO" else "MlpPolicy"
    (expert := algorithm(policy, vec_env(), **{"buffer_size": 9} if algorithm is SAC else {})).save("expert")
    command = ["record", ENV, "--expert", "expert.zip", "-o", "demos.npz", "--episodes", "2"]
    assert [main(command), main(command)] == [0, 1]
    expected = Demonstrations.record(expert, vec_env(), 2, seed=0)
    np.testing.assert_array_equal(Demonstrations.load("demos.npz").episodes, expected.episodes)


def test_an_expert_from_under_vecnormalize_needs_its_statistics(capsys):
    expert = PPO("MlpPolicy", VecNormalize(vec_env()), n_steps=8, batch_size=8, n_epochs=1).learn(8)
    expert.save("expert")
    expert.env.save("statistics.pkl")
    command = ["record", ENV, "--expert", "expert.zip", "-o", "demos.npz", "--episodes", "2"]
    assert main(command) == main([*command, "--vec-normalize", "mine.csv"]) == 1
    assert capsys.readouterr().err.count("VecNormalize.save") == 2
    assert main([*command, "--vec-normalize", "statistics.pkl"]) == 0
    expected = Demonstrations.record(expert, vec_env(), 2, seed=0)
    np.testing.assert_array_equal(Demonstrations.load("demos.npz").episodes, expected.episodes)
    assert train("--expert", "expert.zip", "--vec-normalize", "statistics.pkl", "--steps", "300", *little(IFAIL)) == 0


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
        (["train", ENV, "-d", "mine.csv", "--vec-normalize", "mine.csv"], "--expert"),
        (["train", ENV, "-d", "mine.csv", "--seed", "1", "--options", '{"seed": 2}'], "twice"),
        (["train", "Pendulum-v1", "--columns", "x"], "--columns"),
        (["train", ENV], "bundled"),
        (["inspect", "mine.csv", "--dt", "1"], "--env"),
        (["inspect", "absent.zip"], "absent.zip"),
        (["eval", "mine.csv"], "not a whole checkpoint"),
        (["record", ENV, "-o", "x.npz", "--expert", "os:nothing"], "nothing"),
    ],
)
def test_mistakes_get_a_message_and_no_traceback(command, message, capsys):
    assert main(command) == 1
    errors = capsys.readouterr().err
    assert message in errors
    assert "Traceback" not in errors
    assert os.listdir() == ["mine.csv"]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_an_interrupted_or_killed_run_resumes(number, status, tmp_path):
    command = [sys.executable, "-m", "sb3_fail", "train", ENV, "-d", "mine.csv", "-o", "run", "--steps", "600"]
    process = subprocess.Popen(
        [*command, *little(FAIL), "--checkpoint-seconds", "0"], env=os.environ | {"PYTHONPATH": ROOT}
    )
    while not (tmp_path / "run" / "run.json").exists() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(number)
    assert process.wait() == status
    assert FAIL.load("run/model").policy.n_trained < 6
    assert train("--resume") == 0
    assert FAIL.load("run/model").policy.n_trained == 6


@pytest.mark.full_effort
def test_the_exit_status_says_whether_the_expert_was_imitated(capsys):
    command = ["train", ENV, "-d", "mine.csv", "-o", "run", "--episodes", "30", "-a", "LookaheadFAIL"]
    assert cli.main([*command, "--steps", "1", "--options", json.dumps(QUICK)]) == 3
    assert cli.main(["eval", "run"]) == 3
    assert "Not imitated" in capsys.readouterr().out
    assert cli.main([*command, "--steps", "1500", "--resume"]) == cli.main(["eval", "run"]) == 0
    assert "Imitated: the score is" in capsys.readouterr().out
