"""What users expect of any SB3 algorithm."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from benchmarks.toys import Point
from sb3_fail import FAIL, IFAIL, Demonstrations, LookaheadFAIL
from sb3_fail.policies.encoders import Encoder
from tests.support import (
    BUDGET,
    POINT,
    Counted,
    Each,
    build,
    every_algorithm,
    point_expert,
    record,
    reload,
    same,
    vec_env,
    weights,
)

SPACES = [
    ("MlpPolicy", "box", "box"),
    ("MlpPolicy", "discrete", "matrix"),
    ("MlpPolicy", "multi_discrete", "discrete"),
    ("MlpPolicy", "multi_binary", "multi_discrete"),
    ("MlpPolicy", "box", "multi_binary"),
    ("CnnPolicy", "discrete", "image"),
    ("MultiInputPolicy", "box", "dict"),
    ("MultiInputPolicy", "multi_discrete", "dict_with_image"),
]


@every_algorithm
@pytest.mark.parametrize(("policy", "actions", "observations"), SPACES)
def test_every_space_trains_predicts_and_saves(algorithm, policy, actions, observations, tmp_path):
    task = {"actions": actions, "observations": observations}
    model = build(algorithm, vec_env(2, **task), task, policy)
    before = weights(model)
    model.learn(BUDGET).save(tmp_path / "model")
    assert not same(before, weights(model))
    env, loaded = gym.make(POINT, **task), algorithm.load(tmp_path / "model")
    observation, _ = env.reset(seed=0)
    for deterministic in True, False:
        assert env.action_space.contains(loaded.predict(observation, deterministic=deterministic)[0])
    np.testing.assert_array_equal(*(m.predict(observation, deterministic=True)[0] for m in (model, loaded)))
    assert model.predict(vec_env(3, **task).reset())[0].shape == (3, *env.action_space.shape)
    assert np.isfinite(evaluate_policy(loaded, vec_env(2, **task), 2)[0])


@every_algorithm
@pytest.mark.parametrize("n_envs", [1, 3])
def test_every_step_is_counted_and_reported_and_the_budget_holds(algorithm, n_envs):
    env, seen = vec_env(n_envs), []
    env.envs = [Counted(inner) for inner in env.envs]
    model = build(algorithm, env).learn(500, Each(lambda callback: seen.append(dict(callback.locals))))
    assert sum(inner.n_steps for inner in env.envs) == model.num_timesteps == n_envs * len(seen)
    assert 450 <= model.num_timesteps < 500 + n_envs
    assert seen[-1]["total_timesteps"] == 500
    assert (len(seen[-1]["dones"]), len(seen[-1]["new_obs"])) == (n_envs, n_envs)


@every_algorithm
def test_equal_seeds_give_equal_models_and_rewards_change_no_weight(algorithm):
    first, other_rewards, other_seed = (
        weights(build(algorithm, vec_env(reward_scale=scale), seed=seed).learn(BUDGET))
        for scale, seed in [(1, 0), (-50, 0), (1, 1)]
    )
    assert same(first, other_rewards)
    assert not same(first, other_seed)


@every_algorithm
def test_callbacks_run_in_order_and_can_stop(algorithm):
    events = []

    class Log(BaseCallback):
        def _on_step(self):
            return self.num_timesteps < 150

    for name in "training_start", "rollout_start", "rollout_end", "training_end":
        setattr(Log, f"_on_{name}", lambda _, name=name: events.append(name))
    assert build(algorithm).learn(BUDGET, Log(), progress_bar=True).num_timesteps == 150
    assert events[:3] == ["training_start", "rollout_start", "rollout_end"]
    assert events[-1] == "training_end"


@every_algorithm
def test_evaluating_and_saving_on_the_way_change_nothing(algorithm, tmp_path):
    evaluation = EvalCallback(
        vec_env(3), eval_freq=45, best_model_save_path=str(tmp_path), deterministic=False, verbose=0
    )
    watched = build(algorithm).learn(BUDGET, evaluation)
    assert same(weights(watched), weights(build(algorithm).learn(BUDGET)))
    assert algorithm.load(tmp_path / "best_model").num_timesteps % 45 == 0


@pytest.mark.parametrize("algorithm", [FAIL, LookaheadFAIL])
@pytest.mark.parametrize("how", ["same VecEnv", "same environment", "between calls"])
@pytest.mark.filterwarnings("ignore:The training environment was reset", "ignore:A budget", "ignore:Evaluation env")
def test_evaluating_on_the_training_environment_corrupts_no_transition(algorithm, how):
    env = gym.make(POINT)
    options = {"guide_share": 0} if algorithm is FAIL else {}
    model = build(algorithm, env, policy_kwargs={"standardise": False}, **options)
    if how == "between calls":
        for _ in range(BUDGET // 13):
            model.learn(13, reset_num_timesteps=False)
            evaluate_policy(model, env, 1)
    else:
        model.learn(BUDGET, EvalCallback(model.get_env() if how == "same VecEnv" else env, eval_freq=13, verbose=0))
    rows = (model.roll_ins if algorithm is FAIL else model.rollout_buffer).rows
    mid_episode = rows.take(rows.steps > 0)
    assert (mid_episode.next_states - mid_episode.states).abs().max() <= 0.25 + 1e-6


@every_algorithm
def test_the_logger_and_tensorboard(algorithm, tmp_path):
    model = build(algorithm, tensorboard_log=str(tmp_path), learning_rate=lambda left: 1e-3 * left).learn(BUDGET)
    assert list(tmp_path.glob(f"{algorithm.__name__}_1/events.*"))
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(BUDGET)
    logged = np.genfromtxt(tmp_path / "progress.csv", delimiter=",", names=True, deletechars="")
    assert {"rollout/ep_rew_mean", "time/total_timesteps", "train/model_error"} <= set(logged.dtype.names)
    assert logged["train/learning_rate"][-1] < np.nanmax(logged["train/learning_rate"])


@every_algorithm
@pytest.mark.parametrize("observations", ["box", "dict"])
def test_vec_normalize_changes_no_weight_and_predict_undoes_it(algorithm, observations, tmp_path):
    task, is_dict = {"observations": observations}, observations == "dict"
    options = {"task": task, "policy": "MultiInputPolicy" if is_dict else "MlpPolicy"}
    env = VecNormalize(vec_env(2, **task), clip_obs=0.5, norm_obs_keys=["point"] if is_dict else None)
    normalised, plain = (build(algorithm, each, **options).learn(BUDGET) for each in (env, vec_env(2, **task)))
    assert same(weights(normalised), weights(plain))
    normalised.save(tmp_path / "model")
    raw, env.clip_obs = vec_env(4, **task).reset(), np.inf
    expected, _ = plain.predict(raw, deterministic=True)
    for model, given in [
        (normalised, env.normalize_obs(raw)),
        (algorithm.load(tmp_path / "model"), env.normalize_obs(raw)),
        (algorithm.load(tmp_path / "model", vec_env(**task)), raw),
    ]:
        np.testing.assert_allclose(model.predict(given, deterministic=True)[0], expected, atol=1e-4)
    assert (env.obs_rms["point"] if is_dict else env.obs_rms).count > BUDGET / 2


@every_algorithm
def test_frame_stacks(algorithm):
    demos = Demonstrations.record(point_expert, VecFrameStack(vec_env(), 2), 5)
    model = build(algorithm, VecFrameStack(vec_env(2), 2), demonstrations=demos, policy_kwargs={"standardise": False})
    model.learn(BUDGET)
    rows = (model.rollout_buffer if algorithm is LookaheadFAIL else model.probes).rows
    assert th.equal(rows.states[:, 2:], rows.next_states[:, :2])


def test_subprocesses_give_the_same_models():
    env = vec_env(2, SubprocVecEnv)
    for algorithm in every_algorithm.args[1]:
        assert same(*(weights(build(algorithm, each).learn(BUDGET)) for each in (env, vec_env(2))))
    env.close()


@every_algorithm
def test_policy_kwargs_and_the_policy_alone(algorithm, tmp_path):
    model = build(algorithm, policy_kwargs={"net_arch": {"pi": [7]}, "activation_fn": th.nn.ELU}).learn(BUDGET)
    assert [tuple(weight.shape) for weight in model.policy.network.weights[:2]] == [(2, 7), (1, 7)]
    model.policy.save(tmp_path / "policy.pt")
    observations = vec_env(5).reset()
    for policy in type(model.policy).load(tmp_path / "policy.pt"), copy.copy(model.policy):
        np.testing.assert_array_equal(*(p.predict(observations, deterministic=True)[0] for p in (policy, model)))
    with pytest.raises(ValueError, match="tuple"):
        model.predict(gym.make(POINT).reset())


def test_goals_are_encoded_with_their_difference():
    box = gym.spaces.Box(-9, 9, (1,))
    encoder = Encoder(gym.spaces.Dict(desired_goal=box, achieved_goal=box), False, None, {})
    assert encoder.in_numpy()({"achieved_goal": np.array([[5]]), "desired_goal": np.array([[3]])}).tolist() == [
        [5, 3, 2]
    ]


def test_a_features_extractor_is_used_and_never_trained():
    options = {"features_extractor_class": NatureCNN, "features_extractor_kwargs": {"features_dim": 8}}
    model = build(FAIL, task={"observations": "image"}, policy="CnnPolicy", policy_kwargs=options)
    before = copy.deepcopy(model.policy.encoder.parts.state_dict())
    assert same(before, model.learn(BUDGET).policy.encoder.parts.state_dict())
    assert model.probes.rows.states.shape[1] == 8


@every_algorithm
def test_set_env_and_a_shorter_time_limit(algorithm, tmp_path):
    model = build(algorithm).learn(BUDGET)
    model.set_env(env := Counted(gym.make(POINT, max_episode_steps=20)))
    assert model.learn(BUDGET).num_timesteps == env.n_steps
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="stops episodes after 3 steps"):
        reload(model, tmp_path / "model", gym.make(POINT, max_episode_steps=3)).learn(BUDGET)


@pytest.mark.parametrize("algorithm", [FAIL, LookaheadFAIL])
def test_without_a_time_limit_the_demonstrations_give_the_horizon(algorithm):
    model = build(algorithm, Point()).learn(BUDGET)
    assert (
        (model.rollout_buffer if algorithm is LookaheadFAIL else model.probes).rows.steps.max()
        == model.horizon - 1
        == 5
    )


def test_bundled_demonstrations_are_announced_and_missing_or_wrong_ones_refused(capsys):
    FAIL("MlpPolicy", "sb3_fail/BinaryTree-v0", n_rollouts=1).learn()
    assert "bundled" in capsys.readouterr().out
    for env in Point(), gym.make(POINT), gym.make("Pendulum-v1", g=3.0):
        model = FAIL("MlpPolicy", env)
        with pytest.raises(ValueError, match="demonstrations="):
            model.learn()
    with pytest.raises(ValueError, match="begin where this environment does not"):
        FAIL("MlpPolicy", "CartPole-v1", np.full((3, 501, 4), 0.3)).learn()
    with pytest.raises(ValueError, match="horizon=3"):
        build(LookaheadFAIL, demonstrations=record(max_episode_steps=3)).learn()
    with pytest.raises(TypeError, match="expert must be"):
        IFAIL("MlpPolicy", POINT)


@every_algorithm
def test_imitations_rollout_helpers(algorithm):
    rollout = pytest.importorskip("imitation.data.rollout")
    model = build(algorithm).learn(BUDGET)
    trajectories = rollout.generate_trajectories(
        model, vec_env(3), rollout.make_min_episodes(5), np.random.default_rng(0)
    )
    assert rollout.rollout_stats(trajectories)["len_mean"] == 6
    assert len(build(algorithm, demonstrations=trajectories).learn(BUDGET).demonstrations) == len(trajectories)
