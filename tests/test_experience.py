"""``add_experience``: what it reads, what it refuses, and how it fits in with training."""

import io
import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.experience import Logging
from benchmarks.toys import Wheel
from sb3_fail import Demonstrations, LookaheadFAIL, cli
from sb3_fail.recovery import video
from tests.support import (
    LITTLE_LEARNER,
    POINT,
    QUICK,
    WHEEL,
    Counted,
    build,
    forward_algorithms,
    record,
    same,
    score,
    vec_env,
    weights,
)
from tests.test_recovery import captured, filmed

ENDING = {"ends_at_goal": True}
RAW = {"policy_kwargs": {"standardise": False}}


def logged(env_id=POINT, n_steps=120, policy=None, **options):
    """Flat arrays, by default of random play."""
    env = Logging(gym.make(env_id, **options))
    observation, _ = env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(n_steps):
        observation, _, *flags, _ = env.step(policy(observation) if policy else env.action_space.sample())
        observation = env.reset()[0] if any(flags) else observation
    return env.arrays()


def episodes_of(log):
    """Those that are whole, each with one observation more than it has actions."""
    ends = np.flatnonzero(log["terminated"] | log["truncated"]) + 1
    return [
        {
            "observations": np.vstack([log["observations"][first:end], log["next_observations"][end - 1]]),
            "actions": log["actions"][first:end],
            "terminations": log["terminated"][first:end],
            "truncations": log["truncated"][first:end],
        }
        for first, end in zip([0, *ends], ends, strict=False)
    ]


def rows_from(source, task=None):
    return build(LookaheadFAIL, task=task, **RAW).add_experience(source).rollout_buffer.rows


def assert_obeys_the_point_task(model):
    """Each kept action, as the head has it, explains its step; and only steps that reach the goal have terminated."""
    rows = model.rollout_buffer.rows
    before, after = rows.states, rows.next_states
    np.testing.assert_allclose(after, (before + 0.25 * rows.actions).clamp(-1, 1), atol=1e-3)
    assert (after[rows.terminated].norm(dim=1) < 0.2).all()


def off_policy(algorithm, env, n_steps, policy="MlpPolicy", **options):
    return algorithm(policy, env, learning_starts=10**6, seed=0, device="cpu", **options).learn(n_steps)


@pytest.mark.parametrize("buffer_size", [1000, 150])
@pytest.mark.parametrize("is_lean", [False, True])
def test_a_replay_buffer_is_read_in_order_whatever_its_layout(buffer_size, is_lean):
    lean = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    env = VecNormalize(vec_env(3, **ENDING))
    buffer = off_policy(SAC, env, 231, buffer_size=buffer_size, **lean if is_lean else {}).replay_buffer
    model = build(LookaheadFAIL, VecNormalize(vec_env(**ENDING)), ENDING, **RAW).add_experience(buffer)
    assert_obeys_the_point_task(model)
    rows, n_held = model.rollout_buffer.rows, 3 * buffer.size()
    if is_lean:
        assert 0.6 * n_held < rows.size < n_held
    else:
        assert (rows.size, rows.terminated.any()) == (n_held, True)
    assert rows.continues(th.arange(rows.size)).sum() == (rows.steps > 0).sum() > 0.6 * rows.size


@pytest.mark.parametrize("observations", ["dict_with_image", "discrete"])
def test_a_replay_buffer_of_other_spaces_is_read(observations):
    task = {"observations": observations, "actions": "box"}
    policy = "MultiInputPolicy" if "dict" in observations else "MlpPolicy"
    buffer = off_policy(SAC, vec_env(2, **task), 48, policy, buffer_size=100).replay_buffer
    rows = build(LookaheadFAIL, task=task, policy=policy).add_experience(buffer).rollout_buffer.rows
    assert rows.steps.tolist() == list(range(6)) * 8
    np.testing.assert_array_equal(rows.actions[:24], buffer.actions[:24, 0])


def test_a_saved_buffer_is_unpickled_only_if_allowed(tmp_path):
    earlier = off_policy(DQN, "CartPole-v1", 100, buffer_size=200)
    earlier.save_replay_buffer(path := tmp_path / "buffer.pkl")
    model = LookaheadFAIL("MlpPolicy", "CartPole-v1", seed=0, **LITTLE_LEARNER)
    with pytest.raises(ValueError, match="allow_pickle=True"):
        model.add_experience(path)
    rows = model.add_experience(path, allow_pickle=True).rollout_buffer.rows
    np.testing.assert_array_equal(rows.actions, earlier.replay_buffer.actions[:100, 0])
    assert rows.terminated.sum() == earlier.replay_buffer.dones.sum() > 0


@pytest.mark.parametrize("actions", ["discrete", "multi_discrete", "multi_binary"])
def test_actions_become_what_the_head_would_have_chosen(actions):
    log, model = logged(actions=actions), build(LookaheadFAIL, task={"actions": actions})
    kept = model.add_experience(log).rollout_buffer.rows.actions
    np.testing.assert_array_equal(model.policy.decode(kept.numpy()), log["actions"])


def as_npz(log, folder):
    np.savez(folder / "log.npz", **log | {"rewards": np.array([object()])})  # Reading them would raise an error.
    return folder / "log.npz"


def as_hdf5(log, folder):
    with pytest.importorskip("h5py").File(folder / "log.h5", "w") as file:
        for number, episode in enumerate(episodes_of(log)):
            file.create_group(f"episode_{number}").update(episode)
    return folder / "log.h5"


def as_trajectories(log, _):
    types = pytest.importorskip("imitation.data.types")
    return [types.Trajectory(each["observations"], each["actions"], None, True) for each in episodes_of(log)]


def as_transitions(log, folder):
    return pytest.importorskip("imitation.data.rollout").flatten_trajectories(as_trajectories(log, folder))


def as_imitation_folder(log, folder):
    pytest.importorskip("imitation.data.serialize").save(folder, as_trajectories(log, folder))
    return folder


def as_loaded_by_imitation(log, folder):
    return pytest.importorskip("imitation.data.serialize").load(as_imitation_folder(log, folder))


def as_minari(log, folder):
    minari, env = pytest.importorskip("minari"), gym.make(POINT)
    storage = minari.dataset.minari_storage.MinariStorage.new(folder / "data", env.observation_space, env.action_space)
    buffer = minari.data_collector.EpisodeBuffer
    storage.update_episodes([buffer(**each, rewards=0.0 * each["truncations"]) for each in episodes_of(log)])
    storage.update_metadata({"dataset_id": "test-v0", "minari_version": minari.__version__})
    return minari.MinariDataset(storage)


def as_minari_folder(log, folder):
    as_minari(log, folder)
    return folder


@pytest.mark.parametrize(
    "write",
    [
        *(lambda log, _: episodes_of(log), as_npz, as_hdf5, as_minari, as_minari_folder),
        *(as_trajectories, as_transitions, as_imitation_folder, as_loaded_by_imitation),
    ],
)
def test_every_format_gives_the_same_steps(write, tmp_path):
    log = logged(**ENDING)
    n_steps = sum(len(each["actions"]) for each in episodes_of(log))
    log = {name: column[:n_steps] for name, column in log.items()}
    model, found = build(LookaheadFAIL, task=ENDING, **RAW).add_experience(log), rows_from(write(log, tmp_path), ENDING)
    assert_obeys_the_point_task(model)
    assert found.size == n_steps
    assert found.terminated.any()
    th.testing.assert_close(found, model.rollout_buffer.rows, equal_nan=True)


@pytest.mark.parametrize("layout", ["dones", "resets", "episode", "episode_starts"])
def test_a_step_whose_outcome_was_not_logged_is_dropped(layout):
    log = logged()
    flat = {"obs": log["observations"], "actions": log["actions"]}
    flat |= {
        "dones": {"dones": log["truncated"]},
        "resets": {"dones": log["truncated"], "next_obs": np.roll(log["observations"], -1, 0)},
        "episode": {"episode": np.arange(120) // 6},
        "episode_starts": {"episode_starts": np.arange(120) % 6 == 0},
    }[layout]
    assert_obeys_the_point_task(model := build(LookaheadFAIL, **RAW).add_experience(flat))
    assert (model.rollout_buffer.size(), bool(model.learner.world.can_terminate)) == (100, False)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda log: {"observations": log["observations"]}, "no 'actions'"),
        (lambda log: {name: log[name] for name in ("observations", "actions")}, "Nothing says where episodes end"),
        (lambda log: log | {"actions": log["actions"][:-2]}, "118 actions and 120 observations"),
        (lambda log: log | {"actions": log["actions"][:, :1]}, r"shape \(1,\)"),
        (lambda log: log | {"actions": log["actions"] / [5, 1] - [1, -2]}, "env.step was given"),
        (lambda log: log | {"actions": np.nan * log["actions"]}, "Found the action nan"),
        (lambda log: log | {"next_observations": np.nan * log["observations"]}, "episode 0, row 1"),
        (lambda log: log | {name: 3 * log[name] for name in log if "obs" in name}, "not normalised"),
        (lambda log: log | {name: log[name][:, :1] for name in log if "obs" in name}, r"have shape \(2,\)"),
        (lambda _: [], "no logged steps"),
        (lambda _: record(), "Cannot read logged steps from Demonstrations"),
        (lambda _: "missing.npz", "no such file"),
        (lambda _: __file__, "cannot be read from this format"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(spoil, message):
    before = weights(model := build(LookaheadFAIL))
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        model.add_experience(spoil(logged()))
    assert same(before, weights(model))
    assert model.rollout_buffer.size() == 0


def test_a_choice_that_the_environment_lacks_is_refused():
    log = logged(actions="discrete")
    with pytest.raises(ValueError, match="whole numbers from -4 to 4"):
        rows_from(log | {"actions": log["actions"] + 4}, {"actions": "discrete"})


def test_steps_that_begin_away_from_the_resets_need_clips():
    log = {name: column[50:] for name, column in logged(WHEEL, 100, Wheel.expert).items()}
    model = build(LookaheadFAIL, WHEEL, demonstrations=record(WHEEL, 2))
    with pytest.raises(ValueError, match="clips=True"):
        model.add_experience(log)
    assert model.add_experience(log, clips=True).rollout_buffer.size() == 50


@forward_algorithms
def test_the_forward_algorithms_refuse_by_name(algorithm):
    with pytest.raises(ValueError, match=f"{algorithm.__name__} .* use LookaheadFAIL"):
        build(algorithm).add_experience(logged())


@pytest.mark.parametrize("n_before", [0, 5, 45, 300])
def test_logged_steps_are_the_oldest_survive_saving_and_are_not_counted(n_before):
    env = Counted(gym.make(POINT))
    model = build(LookaheadFAIL, env).learn(n_before).add_experience(log := logged())
    assert model.num_timesteps == env.n_steps == n_before
    model.save(file := io.BytesIO())
    model = LookaheadFAIL.load(file, env).learn(200, reset_num_timesteps=False)
    assert model.num_timesteps == env.n_steps == n_before + 200
    assert model.rollout_buffer.size() == 120 + n_before + 200
    np.testing.assert_allclose(
        model.policy.decode(model.rollout_buffer.rows.actions[:120].numpy()), log["actions"], 1e-4
    )
    assert model.judge.standing.floor


def test_a_full_buffer_keeps_the_learners_own_steps():
    model = build(LookaheadFAIL, buffer_size=100).learn(80)
    own = model.rollout_buffer.latest(80)
    assert model.add_experience(logged()).rollout_buffer.size() == 100
    th.testing.assert_close(model.rollout_buffer.latest(80), own, equal_nan=True)


@pytest.mark.filterwarnings("ignore:The observation.s coordinates")
@pytest.mark.parametrize("recording", [captured, filmed])
def test_a_recording_that_needs_a_warm_up_takes_a_log_first(recording, monkeypatch):
    monkeypatch.setattr(video, "UPDATES_PER_EXAMPLE", 0.01)
    env, log = gym.make(WHEEL, render_mode="rgb_array"), logged(WHEEL, 1000)
    model = build(LookaheadFAIL, env, demonstrations=recording())
    with pytest.raises(ValueError, match="a log needs"):
        model.add_experience(logged(WHEEL, 100))
    model.add_experience(log).save(file := io.BytesIO())
    model = LookaheadFAIL.load(file, env).learn(n_steps := 1100 if recording is filmed else 100)
    assert model.rollout_buffer.size() == 1000 + n_steps
    assert model.judge.standing.floor


def wheel_model(**options):
    return LookaheadFAIL("MlpPolicy", WHEEL, record(WHEEL), seed=0, **QUICK | options)


@pytest.mark.full_effort
def test_a_log_teaches_the_policy_and_a_skilled_one_leaves_the_floor_where_it_was():
    noise = np.random.default_rng(0)
    skilled = logged(WHEEL, 3000, lambda x: np.float32(np.clip(Wheel.expert(x) + noise.normal(0, 0.2), -1, 1)))
    model = wheel_model().add_experience(skilled)
    assert score(model, WHEEL, 3) > 0.8
    floors = [each.judge.standing.floor.size for each in (model.learn(200), wheel_model(policy_updates=1).learn(750))]
    assert floors[0] == pytest.approx(floors[1], rel=0.25)


@pytest.mark.full_effort
def test_new_demonstrations_reuse_the_model_of_the_environment():
    model = wheel_model().learn(1000)
    model.demonstrations = Demonstrations.record(lambda x: Wheel.expert(x + np.array([0, 0, 1.5])), WHEEL, 8, seed=0)
    fresh_error = model.history[0]["model_error"]
    assert model.learn(200).history[0]["model_error"] < fresh_error / 5
    assert model.rollout_buffer.size() == 1200


def test_the_command_adds_a_log_once(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    record().save("demos.npz")
    words = ["train", f"benchmarks.toys:{POINT}", "-d", "demos.npz", "-o", "run", "--episodes", "2", "--quiet"]
    words += ["--options", json.dumps(LITTLE_LEARNER), "--experience"]
    (tmp_path / "log.pkl").write_bytes(pickle.dumps(3))
    assert cli.main([*words, "log.pkl", "--allow-pickle"]) == cli.FAILED
    assert "Traceback" not in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
    cli.main([*words, str(as_npz(logged(), tmp_path)), "--steps", "60"])
    cli.main([*words, "log.npz", "--steps", "100", "--resume"])
    model = LookaheadFAIL.load("run/model.zip")
    assert (model.num_timesteps, model.rollout_buffer.size()) == (100, 220)
