import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch as th

import sb3_fail
from sb3_fail import FAIL, IFAIL, LookaheadFAIL
from sb3_fail.discriminators import Tabular
from tests.support import BUDGET, Each, build, every_algorithm, point_expert, reload, same, vec_env, weights

FIXTURES = Path(__file__).parent / "fixtures"


def finished(model):
    return model.num_timesteps == BUDGET if isinstance(model, LookaheadFAIL) else not model.plan.stages


@every_algorithm
def test_a_checkpoint_from_any_step_predicts_and_finishes_within_the_budget(algorithm):
    saved, observations = [], vec_env(4).reset()

    def save(callback):
        if callback.num_timesteps % 37 == 0 or callback.num_timesteps in (1, BUDGET - 3):
            callback.model.save(file := io.BytesIO())
            saved.append((file, callback.model.predict(observations, deterministic=True)[0]))

    model = build(algorithm, **{"demonstrations": build(FAIL).demonstrations}).learn(BUDGET, Each(save))
    for file, actions in saved:
        loaded = reload(model, file, vec_env())
        np.testing.assert_array_equal(loaded.predict(observations, deterministic=True)[0], actions)
        loaded.learn(BUDGET - loaded.num_timesteps, reset_num_timesteps=False)
        assert finished(loaded)
        assert loaded.num_timesteps <= BUDGET


@every_algorithm
def test_everything_is_restored(algorithm, tmp_path):
    model = build(algorithm, features=lambda x: 2 * x).learn(BUDGET)
    model.save(tmp_path / "new" / "model")
    loaded = algorithm.load(tmp_path / "new" / "model.zip", vec_env(3), allow_pickle=True)
    assert same(weights(loaded), weights(model))
    assert same(loaded.learner.world.state_dict(), model.learner.world.state_dict())
    assert (loaded.history, loaded._rng.random()) == (model.history, model._rng.random())
    if algorithm is not IFAIL:
        np.testing.assert_array_equal(loaded.demonstrations.episodes, model.demonstrations.episodes)


def test_a_resumed_run_meets_new_resets(tmp_path):
    build(FAIL).learn(BUDGET).save(tmp_path / "model")
    assert not np.array_equal(FAIL.load(tmp_path / "model", vec_env()).env.reset(), build(FAIL).env.reset())


def test_the_cells_of_a_tabular_discriminator_keep_their_numbers(tmp_path):
    model = build(FAIL, discriminator=Tabular(lambda x: np.round(2 * x))).learn(BUDGET)
    model.save(tmp_path / "model")
    assert FAIL.load(tmp_path / "model", allow_pickle=True).discriminator.numbers == model.discriminator.numbers != {}


@pytest.mark.parametrize("failing", ["torch.save", "os.fsync"])
def test_a_failed_save_leaves_the_previous_checkpoint_whole(failing, tmp_path, monkeypatch):
    model = build(FAIL)
    model.save(tmp_path / "model")
    before = (tmp_path / "model.zip").read_bytes()

    def disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(failing, disk_full)
    with pytest.raises(OSError, match="No space"):
        model.learn(BUDGET).save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_wrong_files_and_keywords_get_clear_errors(tmp_path):
    path = tmp_path / "model.zip"
    build(IFAIL).save(path)
    with pytest.raises(ValueError, match=r"Use IFAIL\.load"):
        FAIL.load(path)
    with pytest.raises(ValueError, match="expert is not saved"):
        IFAIL.load(path, vec_env()).learn()
    with pytest.raises(ValueError, match="solver must be"):
        IFAIL.load(path, solver="lp")
    with pytest.raises(TypeError, match="no setting slover"):
        IFAIL.load(path, slover="ftrl")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ValueError, match="not a whole checkpoint"):
        IFAIL.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("sb3_fail.json", json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="Upgrade sb3_fail"):
        IFAIL.load(path)


def test_demonstrations_can_be_left_out_and_given_again(tmp_path):
    model = build(LookaheadFAIL).learn(BUDGET)
    model.save(tmp_path / "model", exclude=["demonstrations"])
    assert LookaheadFAIL.load(tmp_path / "model").demonstrations is None
    loaded = LookaheadFAIL.load(tmp_path / "model", vec_env(), demonstrations=model.demonstrations)
    assert loaded.learn(50, reset_num_timesteps=False).num_timesteps == BUDGET + 50


@every_algorithm
def test_set_parameters_carries_the_whole_policy(algorithm):
    trained, fresh, observations = build(algorithm).learn(BUDGET), build(algorithm, seed=1), vec_env(4).reset()
    fresh.set_parameters(trained.get_parameters())
    actions = [model.predict(observations, (np.arange(4),), deterministic=True)[0] for model in (trained, fresh)]
    np.testing.assert_array_equal(*actions)


def own_code(path):
    """What a fixture was given that its file does not restore unasked."""
    words = path.stem.split("-")
    needs = {"IFAIL": {"expert": point_expert}, "features": {"features": np.square}}
    needs["abstraction"] = {"discriminator": Tabular(np.sign, 16)}
    return {name: value for word in words for name, value in needs.get(word, {}).items()}


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.zip")), ids=lambda path: path.stem)
def test_checkpoints_of_every_format_from_both_stacks_act_alike_and_resume(path):
    """Each was saved in mid-run by the release that wrote its format, and must never be rewritten."""
    algorithm, expected = getattr(sb3_fail, path.stem.split("-")[0]), dict(np.load(path.with_suffix(".npz")))
    by_key = {name.split(".")[1]: values for name, values in expected.items() if name.startswith("observations.")}
    env = vec_env(**json.loads(str(expected.get("task", "{}"))))
    algorithm.load(path, **own_code(path)).save(upgraded := io.BytesIO())
    for source in path, upgraded:
        model = algorithm.load(source, **own_code(path))
        actions, _ = model.predict(by_key or expected["observations"], (expected["clock"],), deterministic=True)
        np.testing.assert_allclose(actions, expected["actions"], atol=1e-4)
    model = algorithm.load(path, env, **own_code(path))
    assert finished(model.learn(BUDGET - model.num_timesteps, reset_num_timesteps=False))
    assert all(th.isfinite(tensor).all() for tensor in weights(model).values())
