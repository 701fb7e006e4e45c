"""Random episodes come back the same from every layout, and every option is either honoured or refused."""

import gzip
import json
import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet
from scipy.io import savemat

from sb3_fail.demonstrations import Demonstrations
from sb3_fail.experience.batches import parts

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NAMES, FPS = ["x", "y", "z"], 20


@dataclass
class Case:
    rng: np.random.Generator
    folder: Path

    def __post_init__(self):
        # Up to a dozen, so that sorting their names alphabetically would show.
        lengths = self.rng.integers(3, 9, self.rng.integers(2, 13))
        self.episodes = [self.rng.standard_normal((n, len(NAMES))) for n in lengths]
        self.terminated = self.rng.random(len(lengths)) < 0.5

    def records(self, transitions=False):
        """A dict of arrays for each episode, with T+1 rows, or with T and the next observations."""
        for number, (rows, terminated) in enumerate(zip(self.episodes, self.terminated, strict=True)):
            steps = np.arange(len(rows) - transitions)
            yield {
                "episode": 0 * steps + number,
                "stamp": 7000.0 * number + steps * 1000 / FPS,
                "obs": rows[steps],
                **({"next_obs": rows[1:]} if transitions else {}),
                "actions": self.rng.random(len(steps)),
                "terminated": (steps == steps[-1]) & terminated,
                "truncated": (steps == steps[-1]) & ~terminated,
            }

    def flat(self, *without, transitions=False):
        records = list(self.records(transitions))
        return {key: np.concatenate([each[key] for each in records]) for key in records[0] if key not in without}

    def padded(self, *without, transitions=False):
        records = list(self.records(transitions))
        stack = {}
        for key in records[0].keys() - {"episode", *without}:
            stack[key] = np.zeros((len(records), 10, *records[0][key].shape[1:]), records[0][key].dtype)
            for rows, each in zip(stack[key], records, strict=True):
                rows[: len(each[key])] = each[key]
        return stack

    def table(self, transitions=False, shuffled=False):
        flat = self.flat("stamp", transitions=transitions)
        for key, prefix in ("obs", ""), ("next_obs", "next_"):
            flat |= {prefix + name: column for name, column in zip(NAMES, flat.pop(key, np.zeros(0)).T, strict=False)}
        flat["step"] = np.concatenate([np.arange(len(rows) - transitions) for rows in self.episodes])
        table = pa.table(flat | {"time_ms": 5000 + flat["step"] * 1000 / FPS})
        return table.take(self.rng.permutation(len(table))) if shuffled else table

    def write(self, name, writer, *arguments):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        writer(self.folder / name, *arguments)
        return self.folder / name

    def write_each(self, pattern, writer, items):
        for number, item in enumerate(items):
            self.write(pattern.format(number), writer, item)
        return self.folder

    def tables(self):
        table = self.table()
        return [table.filter(table["episode"].to_numpy() == n) for n in range(len(self.episodes))]


def write_csv(path, table):
    csv.write_csv(table, sink := pa.BufferOutputStream())
    path.write_bytes((gzip.compress if path.suffix == ".gz" else bytes)(sink.getvalue().to_pybytes()))


def write_json_lines(path, rows):
    path.write_text("\n".join(json.dumps(row, default=lambda value: value.tolist()) for row in rows))


def write_parquet(path, table):
    parquet.write_table(table, path)


def write_npz(path, arrays):
    np.savez(path, **arrays)


def write_hdf5(path, arrays):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.update(arrays)


def robomimic(case):
    arrays = {"mask/train": [0]}
    for number, each in enumerate(case.records(transitions=True)):
        group = {f"{key}/{name}": each[key][:, n] for key in ("obs", "next_obs") for n, name in enumerate(NAMES)}
        group |= {"states": each["obs"] + 1, "actions": each["actions"], "dones": each["actions"] > 0.5}
        arrays |= {f"data/demo_{number}/{key}": value for key, value in group.items()}
    return case.write("a.hdf5", write_hdf5, arrays)


def maniskill(case):
    arrays = {}
    for number, (rows, terminated) in enumerate(zip(case.episodes, case.terminated, strict=True)):
        group = {"obs": rows, "actions": rows[1:], "env_states/cube": rows + 1, "truncated": [False] * (len(rows) - 1)}
        group["terminated"] = (np.arange(len(rows) - 1) >= len(rows) - 3) & terminated
        arrays |= {f"traj_{number}/{key}": value for key, value in group.items()}
    return case.write("a.h5", write_hdf5, arrays)


def lerobot(case):
    for number, rows in enumerate(case.episodes):
        frames = np.arange(len(rows))
        table = {"observation.state": list(rows), "observation.state_is_pad": frames < 0, "action": list(rows)}
        table |= {"timestamp": (frames / FPS).astype(np.float32), "frame_index": frames, "index": frames + 9 * number}
        table |= {"episode_index": 0 * frames + number, "task_index": 0 * frames, "next.done": frames < 0}
        case.write(f"data/chunk-{number // 5:03}/episode_{number:06}.parquet", write_parquet, pa.table(table))
    case.write("meta/info.json", write_json_lines, [{"fps": FPS}])
    return case.folder


def locomujoco(case):
    flat = case.flat()
    return {"states": flat["obs"][:-1], "next_states": flat["obs"][1:], "last": flat["terminated"] | flat["truncated"]}


def lengths(case, fewer=0):
    return np.array([len(rows) - fewer for rows in case.episodes])


def cells(case):
    return {"runs": np.fromiter(case.episodes, dtype=object)}


# For each layout: how to make it, and which of "endings", "names", "stamps" and "text" it has.
LAYOUTS = {
    "list": (lambda c: c.episodes, ""),
    "list of dicts": (lambda c: list(c.records(transitions=True)), "endings stamps"),
    "our file": (
        lambda c: c.write("a.npz", Demonstrations(c.episodes, c.terminated, {"columns": NAMES}).save),
        "endings names",
    ),
    "pickle": (lambda c: c.write("a.pkl", Path.write_bytes, pickle.dumps(c.episodes)), ""),
    "folder of npy": (lambda c: c.write_each("run{}.npy", np.save, c.episodes), ""),
    "folder of npz": (lambda c: c.write_each("run{}.npz", write_npz, c.records()), "endings stamps"),
    "flags": (lambda c: c.write("a.npz", write_npz, c.flat("episode")), "endings stamps"),
    "numbers": (lambda c: c.flat("terminated", "truncated"), "stamps"),
    "flat lengths": (lambda c: {"obs": c.flat()["obs"], "lengths": lengths(c, c.rng.integers(2))}, ""),
    "split points": (lambda c: {"obs": c.flat()["obs"], "split_points": np.cumsum([0, *lengths(c)])}, ""),
    "D4RL": (lambda c: c.write("a.h5", write_hdf5, c.flat("episode", transitions=True)), "endings stamps"),
    "LocoMuJoCo": (locomujoco, ""),
    "robomimic": (robomimic, "names"),
    "ManiSkill": (maniskill, "endings"),
    "LeRobot": (lerobot, ""),
    "padded with lengths": (lambda c: c.padded() | {"lengths": lengths(c)}, "endings stamps"),
    "padded with steps": (lambda c: {"states": c.padded()["obs"], "lengths": lengths(c, 1)}, ""),
    "padded with a mask": (lambda c: {"obs": c.padded()["obs"], "mask": np.arange(10) < lengths(c)[:, None]}, ""),
    "padded transitions": (lambda c: c.padded(transitions=True), "endings stamps"),
    "ragged with flags": (lambda c: {"obs": c.episodes, "terminated": c.terminated}, "endings"),
    "MATLAB arrays": (lambda c: c.write("a.mat", savemat, c.flat()), "endings stamps"),
    "MATLAB cells": (lambda c: c.write("a.mat", savemat, cells(c)), ""),
    "data frame": (lambda c: c.table(shuffled=True), "endings names stamps"),
    "csv": (lambda c: c.write("a.csv", write_csv, c.table(shuffled=True)), "endings names stamps text"),
    "csv.gz": (lambda c: c.write("a.csv.gz", write_csv, c.table(transitions=True)), "endings names stamps text"),
    "folder of csv": (lambda c: c.write_each("run{}.csv", write_csv, c.tables()), "endings names stamps text"),
    "parquet": (lambda c: c.write("a.parquet", write_parquet, c.table(True, True)), "endings names stamps"),
    "JSON steps": (lambda c: c.write("a.jsonl", write_json_lines, c.table().to_pylist()), "endings names stamps"),
    "JSON episodes": (lambda c: c.write("a.jsonl", write_json_lines, c.records(True)), "endings"),
}


def assert_rows(demos, expected):
    rows = [np.column_stack(list(parts(episode).values())) for episode in demos.episodes]
    np.testing.assert_equal(rows, expected)


def assert_timed(demos, case):
    assert_rows(demos, case.episodes)
    for times, rows in zip(demos.times, case.episodes, strict=True):
        np.testing.assert_allclose(times, np.arange(len(rows)) / FPS, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_episodes_back_under_every_option(tmp_path, layout, seed):
    make, has = LAYOUTS[layout]
    source = make(case := Case(np.random.default_rng([seed, *layout.encode()]), tmp_path))

    def load(**options):
        return Demonstrations.load(source, allow_pickle=layout == "pickle", **options)

    assert_rows(demos := load(), case.episodes)
    np.testing.assert_equal(demos.terminated, case.terminated if "endings" in has else None)
    assert (demos.times is not None) == (layout == "LeRobot")
    assert_timed(load(fps=FPS), case)
    given = load(terminated=False, coordinates=[4, 0, 2], clips=True)
    assert (given.terminated.any(), given.coordinates, given.clips) == (False, (4, 0, 2), True)
    if "names" in has:
        order = case.rng.permutation(len(NAMES))[:2]
        columns = [f"obs/{NAMES[n]}" if layout == "robomimic" else NAMES[n] for n in order]
        assert_rows(load(columns=columns), [rows[:, order] for rows in case.episodes])
    if "stamps" in has:
        assert_timed(load(time_column="time_ms" if "names" in has else "stamp", time_unit="ms"), case)
    if "text" in has:
        assert_rows(load(decimal=".", encoding="ascii", episode_column="Episode"), case.episodes)
    refused = [{"columns": "none"}, {"columns": ["none"]}, {"episode_column": "none"}, {"time_column": "none"}]
    refused += [{"video": True}, {"coordinates": [0]}, {"encoding": "utf-16"}]
    refused += [{"time_unit": "s"}] * ("stamps" not in has and layout != "LeRobot")
    for options in refused:
        with pytest.raises(ValueError):
            load(**options)
