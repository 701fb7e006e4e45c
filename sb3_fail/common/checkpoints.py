"""``save`` and ``load``: what of a model is kept, and how a model is rebuilt from that and the caller's changes."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.utils import check_for_correct_spaces, get_device

from sb3_fail.common import archive
from sb3_fail.common.archive import FORMAT_VERSION, Archive, Location
from sb3_fail.common.migrations import Saved, upgrade
from sb3_fail.demonstrations import Demonstrations


class NeedsOwnCode(ValueError):
    """A checkpoint holds code, which was neither allowed to run nor given again."""

    def __init__(self, path: Location, withheld: Mapping[str, list[str]]) -> None:
        pieces = ", ".join(f"{name} ({', '.join(dict.fromkeys(code))})" for name, code in withheld.items())
        self.cause = f"{path} holds code, which would run if it were unpickled: {pieces}."
        keywords = ", ".join(f"{name}=..." for name in withheld)
        super().__init__(f"{self.cause} Pass {keywords} to load() again or, if you trust the file, allow_pickle=True.")


class Checkpointed(BaseAlgorithm):
    """``save`` and ``load`` for an algorithm whose ``_training_parts`` have ``state_dict`` and ``load_state_dict``."""

    demonstrations: Demonstrations | None
    #: Attributes that hold models, optimisers and buffers.
    _training_parts: tuple[str, ...] = ()
    #: Attributes that are rebuilt, or given again, after loading.
    _transient: tuple[str, ...] = ()
    #: Whether the model had demonstrations, and was loaded from a checkpoint without them.
    _demonstrations_left_out = False

    def _excluded_save_params(self) -> list[str]:
        # SB3's schedule classes differ between its versions, and no episode survives loading.
        unportable = "lr_schedule", "_last_obs", "_last_original_obs", "_last_episode_starts"
        return [*super()._excluded_save_params(), *unportable, *self._transient]

    def save(self, path: Location, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save at any step. ``exclude=["demonstrations"]`` leaves those out of the file."""
        left_out = self._attribute_names(exclude).union(self._excluded_save_params()) - self._attribute_names(include)
        elsewhere = {"policy", "demonstrations", *self._training_parts}
        data = {name: value for name, value in vars(self).items() if name not in left_out | elsewhere}
        data["_demonstrations_left_out"] = (
            self._demonstrations_left_out if self.demonstrations is None else "demonstrations" in left_out
        )
        training = {name: getattr(self, name).state_dict() for name in self._training_parts}
        saved = Saved(_algorithm(type(self)), FORMAT_VERSION, data, self.get_parameters()["policy"], training)
        archive.write(path, saved, None if "demonstrations" in left_out else self.demonstrations)

    def _attribute_names(self, names: Iterable[str] | None) -> set[str]:
        """A misspelt name must not pass, since what it meant to leave out would stay in the file."""
        chosen = {names} if isinstance(names, str) else set(names or ())
        if unknown := chosen - {"demonstrations", *vars(self), *self._excluded_save_params()}:
            raise ValueError(f"{type(self).__name__} has no {', '.join(sorted(unknown))} to exclude or include.")
        return chosen

    @classmethod
    def load(
        cls,
        path: Location,
        env: Any = None,
        device: Any = "cpu",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        *,
        allow_pickle: bool = False,
        **kwargs: Any,
    ) -> Self:
        """As in SB3. Further keywords replace saved settings, and are checked as the constructor's are.

        :param allow_pickle: whether to restore the user's own code (functions and classes that sb3_fail does not
            know), which lets the file run anything. Passing that code again as a keyword needs no permission.
        """
        file = Archive(path)
        if file.algorithm != _algorithm(cls):
            raise ValueError(f"{path} holds a {file.algorithm}, not a {cls.__name__}. Use {file.algorithm}.load.")
        if print_system_info:
            print(f"== SAVED MODEL SYSTEM INFO ==\n{file.system_info}")
        saved = _read(file, allow_pickle, get_device(device), custom_objects or {}, kwargs)
        if "demonstrations" in kwargs:
            saved.data["_demonstrations_left_out"] &= kwargs["demonstrations"] is None
        else:
            kwargs["demonstrations"] = file.demonstrations()
        given = {name: kwargs.pop(name) for name in ("demonstrations", *cls._transient) if name in kwargs}
        if kwargs.get("policy_kwargs", saved.data["policy_kwargs"]) != saved.data["policy_kwargs"]:
            raise ValueError(f"policy_kwargs cannot change: the weights are for {saved.data['policy_kwargs']}.")
        _replace_settings(saved, kwargs)
        # Making an environment from a saved name would import whatever the file chose.
        included = saved.data.pop("env", None)
        model = cls._rebuild(saved.data, included if env is None and allow_pickle else env, device)
        for name, value in given.items():
            setattr(model, name, value)
        model._setup_model()
        try:
            model.policy.load_state_dict(saved.policy)
            for name in model._training_parts:
                getattr(model, name).load_state_dict(saved.training[name])
        except RuntimeError as error:
            raise ValueError(
                f"The weights in {path} do not fit, so a size cannot change on loading. {error}"
            ) from error
        return model

    @classmethod
    def _rebuild(cls, data: dict[str, Any], env: Any, device: Any) -> Self:
        """A model with the saved attributes, which has yet to be set up."""
        if env is not None:
            env = cls._wrap_env(maybe_make_env(env, 0), data["verbose"])
            check_for_correct_spaces(env, data["observation_space"], data["action_space"])
            data["n_envs"] = env.num_envs
        model = cls(policy=data["policy_class"], env=env, device=device, _init_setup_model=False)  # type: ignore[call-arg]
        vars(model).update(data)
        return model

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto") -> None:
        """As in SB3, whose own method unpickles a file's attributes in some versions."""
        if not isinstance(load_path_or_dict, dict):
            saved, _ = Archive(load_path_or_dict).contents(False, {}, self.device)
            upgrade(saved)
            load_path_or_dict = {"policy": saved.policy}
        super().set_parameters(load_path_or_dict, exact_match, device)


def _algorithm(cls: type) -> str:
    """The name of the nearest of our own classes, so that a user's subclass shares its checkpoints."""
    return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("sb3_fail."))


def _read(
    file: Archive, allow_pickle: bool, device: th.device, custom_objects: dict[str, Any], keywords: dict[str, Any]
) -> Saved:
    """The contents in the present format. Keywords that stand in for withheld code are used, and removed."""
    given = custom_objects | keywords
    saved, withheld = file.contents(allow_pickle, given, device)
    if missing := {name: code for name, code in withheld.items() if name not in given}:
        raise NeedsOwnCode(file.path, missing)
    for name in withheld:
        saved.data[name] = _with_learned_fields(given[name], saved.data[name])
        keywords.pop(name, None)
    # Formats 1 and 2 did not record this. But only IFAIL takes its scale from anything but demonstrations.
    had_some = saved.algorithm != "IFAIL" and bool(saved.data.get("_scaled"))
    saved.data.setdefault("_demonstrations_left_out", had_some and not file.has_demonstrations)
    upgrade(saved)
    # As in SB3, a custom object that the file has no use for is ignored.
    names = {path[-1] for path in _field_paths(saved.data)} & custom_objects.keys() - withheld.keys()
    _replace_settings(saved, {name: custom_objects[name] for name in names})
    return saved


def _with_learned_fields(given: Any, saved: Any) -> Any:
    """A dataclass that is given again for the sake of its code keeps what the saved one had learned."""
    if type(given) is not type(saved) or not dataclasses.is_dataclass(saved):
        return given
    copy = dataclasses.replace(given)
    vars(copy).update({field.name: getattr(saved, field.name) for field in dataclasses.fields(saved) if not field.init})
    return copy


def _replace_settings(saved: Saved, changes: dict[str, Any]) -> None:
    """A name is an attribute or, failing that, the least deeply nested field of a frozen dataclass among them."""
    saved.data |= {name: value for name, value in changes.items() if name in saved.data}
    paths, fields = sorted(_field_paths(saved.data), key=len), {}
    for name in sorted(changes.keys() - saved.data.keys()):
        found = [path for path in paths if path[-1] == name]
        if not found:
            raise TypeError(f"{saved.algorithm} has no setting {name}.")
        if len(found) > 1 and len(found[0]) == len(found[1]):
            raise TypeError(f"{name} could be {'.'.join(found[0])} or {'.'.join(found[1])}. Pass the whole object.")
        fields[found[0]] = changes[name]
    saved.data |= _replaced(saved.data, fields)


def _settings(value: Any) -> dict[str, Any]:
    """The fields that a frozen dataclass is constructed from. Anything else has none."""
    parameters = getattr(type(value), "__dataclass_params__", None)
    if parameters is None or not parameters.frozen:
        return {}
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}


def _field_paths(values: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    for name, value in values.items():
        yield (name,)
        yield from ((name, *path) for path in _field_paths(_settings(value)))


def _replaced(values: Mapping[str, Any], changes: Mapping[tuple[str, ...], Any]) -> dict[str, Any]:
    """The values that change. Each dataclass is replaced once, so that its fields are checked together."""
    replaced = {}
    for name in {path[0] for path in changes}:
        value = changes.get((name,), values[name])
        inner = {path[1:]: change for path, change in changes.items() if path[0] == name and path[1:]}
        replaced[name] = dataclasses.replace(value, **_replaced(_settings(value), inner)) if inner else value
    return replaced
