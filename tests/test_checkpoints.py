import base64
import dataclasses
import io
import json
import os
import pickle
import zipfile
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.vec_env import VecNormalize

import sb3_fail
from sb3_fail import FAIL, IFAIL, LookaheadFAIL
from sb3_fail.common.serialisation import Decoder, encode
from sb3_fail.discriminators import MMD, Lipschitz, Neural, Tabular
from tests.support import BUDGET, Each, build, every_algorithm, point_expert, reload, same, vec_env, weights

FIXTURES = Path(__file__).parent / "fixtures"


def finished(model):
    return model.num_timesteps == BUDGET if isinstance(model, LookaheadFAIL) else not model.plan.under_way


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
    for way in {"allow_pickle": True}, {"discriminator": Tabular(model.discriminator.abstraction)}:
        assert FAIL.load(tmp_path / "model", **way).discriminator.numbers == model.discriminator.numbers != {}


class MakesAFolder:
    """Unpickling it leaves a trace."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.makedirs, (self.path, 0o777, True)


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewritten(path, replaced=(), **attributes):
    """A copy of a checkpoint with other members, or other entries in its JSON."""
    content = members(path)
    content |= {"data": json.dumps(json.loads(content["data"]) | attributes), **dict(replaced)}
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, member in content.items():
            archive.writestr(name, member)
    return file


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ({}, {"discriminator": MMD("gaussian", 2.0), "policy_kwargs": {"activation_fn": th.nn.ELU}}),
        ({"observations": "dict_with_image"}, {"discriminator": Lipschitz(), "policy": "MultiInputPolicy"}),
        ({"observations": "multi_binary", "actions": "multi_discrete"}, {"discriminator": Neural(4)}),
        ({"observations": "discrete", "actions": "discrete"}, {"discriminator": "tabular"}),
    ],
)
def test_a_model_of_known_classes_is_saved_without_a_pickle(task, settings, tmp_path):
    env = vec_env(**task) if task else VecNormalize(vec_env())
    model = build(FAIL, env, task, estimator="importance", tensorboard_log=None, **settings).learn(BUDGET)
    observations = model.env.reset()
    model.save(tmp_path / "model")
    assert b"pickle" not in members(tmp_path / "model.zip")["data"]
    loaded = FAIL.load(tmp_path / "model")
    for name in "discriminator", "policy_kwargs", "observation_space", "action_space", "ep_info_buffer":
        assert getattr(loaded, name) == getattr(model, name)
    np.testing.assert_array_equal(*(each.predict(observations, deterministic=True)[0] for each in (loaded, model)))


def test_values_come_back_from_json_with_their_types():
    values = [(1, [2.5]), {0: "x", (1, 2): None}, {":kind:": 1}, {3}, range(2, 9), deque([1], 4), Path("a"), np.inf]
    values += [np.float32(0.1), np.bool_(True), np.arange(6, dtype=">i2").reshape(2, 3), np.dtype("f2"), th.ones(2)]
    assert repr(Decoder(allow_pickle=False).decode(json.loads(json.dumps(encode(values))))) == repr(values)


def test_the_users_code_is_named_and_can_be_allowed_or_given_again(tmp_path):
    own = {"features": lambda x: 2 * x, "learning_rate": lambda remaining: remaining / 100}
    build(LookaheadFAIL, **own).save(path := tmp_path / "model.zip")
    with pytest.raises(ValueError, match=r"learning_rate=\.\.\., features=\.\.\. .*allow_pickle=True"):
        LookaheadFAIL.load(path)
    for way in own, {"custom_objects": own}, {"allow_pickle": True}:
        loaded = LookaheadFAIL.load(path, **way)
        assert (loaded.features(3), loaded.lr_schedule(0.5)) == (6, 0.005)


def test_bytecode_of_another_python_is_refused_but_an_importable_function_loads(tmp_path):
    def from_another_python(features):
        build(LookaheadFAIL, features=features).save(path := tmp_path / "model.zip")
        return rewritten(path, {"system_info.txt": "- Python: 3.11.7"})

    file = from_another_python(lambda x: 2 * x)
    with pytest.raises(ValueError, match=r"another version of Python\. Pass features="):
        LookaheadFAIL.load(file, allow_pickle=True)
    assert LookaheadFAIL.load(file, features=lambda x: 2 * x).features(3) == 6
    assert LookaheadFAIL.load(from_another_python(np.tanh), allow_pickle=True).features is np.tanh


@pytest.mark.parametrize("earlier", [False, True], ids=["present", "earlier"])
def test_no_way_of_opening_a_checkpoint_runs_its_code_unasked(earlier, tmp_path):
    trace, path = tmp_path / "ran", FIXTURES / "LookaheadFAIL-format2-sb3_2.9.2.zip"
    note = {":serialized:": base64.b64encode(pickle.dumps([MakesAFolder(trace)])).decode()}
    if not earlier:
        LookaheadFAIL.load(path).save(path := tmp_path / "model.zip")
        note = encode([MakesAFolder(trace)])
    file, model = rewritten(path, note=note, env="module_that_the_file_chose:Task-v0"), LookaheadFAIL.load(path)
    with pytest.raises(ValueError, match=r"holds code.*note"):
        LookaheadFAIL.load(file)
    assert LookaheadFAIL.load(file, note="mine").env is None
    assert LookaheadFAIL.load(file, vec_env(), allow_pickle=True, note="mine").note == "mine"
    model.set_parameters(file)
    th.save(MakesAFolder(trace), tensors := io.BytesIO())
    for member in "policy.pth", "training.pt":
        for opening in LookaheadFAIL.load, model.set_parameters:
            with pytest.raises(ValueError, match="other than tensors"):
                opening(rewritten(path, {member: tensors.getvalue()}))
    assert not trace.exists()
    LookaheadFAIL.load(file, vec_env(), allow_pickle=True)
    assert trace.exists()


@pytest.mark.parametrize("name", ["subprocess.Popen", "sb3_fail.algorithms.fail.FAIL", "sb3_fail.files.Path"])
def test_only_known_classes_are_built(name):
    for item in {":kind:": "class", "value": name}, {":kind:": "record", "value": [name, {}]}:
        with pytest.raises(ValueError, match="not a class that sb3_fail knows"):
            Decoder(allow_pickle=False).decode(item)


@dataclasses.dataclass(frozen=True)
class Limits:
    least: int = 1
    most: int = 2

    def __post_init__(self):
        if self.least > self.most:
            raise ValueError("least is above most")


@dataclasses.dataclass(frozen=True)
class Nested:
    limits: Limits
    sizes: tuple = (1, 2)


def test_keywords_replace_the_fields_of_frozen_settings_together(tmp_path):
    model = build(FAIL)
    model.nested = Nested(Limits())
    model.save(path := tmp_path / "model.zip")
    assert FAIL.load(path, allow_pickle=True, least=5, most=6, sizes=()).nested == Nested(Limits(5, 6), ())
    assert FAIL.load(path, allow_pickle=True, custom_objects={"most": 3, "clip_range": 0}).nested.limits.most == 3
    with pytest.raises(ValueError, match="least is above most"):
        FAIL.load(path, allow_pickle=True, least=5)
    model.other = Nested(Limits())
    model.save(path)
    with pytest.raises(TypeError, match=r"nested\.sizes or other\.sizes"):
        FAIL.load(path, allow_pickle=True, sizes=())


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


def test_no_spelling_of_exclude_leaves_the_demonstrations_in(tmp_path):
    model, path = build(LookaheadFAIL), tmp_path / "model.zip"
    with pytest.raises(ValueError, match="no demonstration to exclude"):
        model.save(path, exclude=["demonstration"])
    assert not path.exists()
    for exclude in "demonstrations", iter(["demonstrations"]):
        model.save(path, exclude=exclude)
        assert "demonstrations.npz" not in members(path)


@pytest.mark.parametrize("earlier", [False, True], ids=["present", "earlier"])
def test_a_model_remembers_that_its_demonstrations_were_left_out(earlier, tmp_path):
    whole, path = FIXTURES / "LookaheadFAIL-format2-sb3_2.9.2.zip", tmp_path / "model.zip"
    LookaheadFAIL.load(whole).save(path, exclude=["demonstrations"])
    if earlier:
        with zipfile.ZipFile(path, "w") as archive:
            for name in members(whole).keys() - {"demonstrations.npz"}:
                archive.writestr(name, members(whole)[name])
    LookaheadFAIL.load(path).save(again := io.BytesIO())
    assert LookaheadFAIL.load(again)._demonstrations_left_out
    with pytest.raises(ValueError, match="demonstrations"):
        LookaheadFAIL.load(again, vec_env()).learn(1)
    assert not LookaheadFAIL.load(
        again, demonstrations=LookaheadFAIL.load(whole).demonstrations
    )._demonstrations_left_out
    assert not LookaheadFAIL.load(whole)._demonstrations_left_out


@every_algorithm
def test_set_parameters_carries_the_whole_policy(algorithm):
    trained, fresh, observations = build(algorithm).learn(BUDGET), build(algorithm, seed=1), vec_env(4).reset()
    trained.save(file := io.BytesIO())
    fresh.set_parameters(file if algorithm in (FAIL, LookaheadFAIL) else trained.get_parameters())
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
