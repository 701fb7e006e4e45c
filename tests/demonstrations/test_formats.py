"""Arrays, our own file, and what imitation, Minari, h5py and Hugging Face really write."""

import io
import json
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from sb3_fail.demonstrations import Demonstrations, episodes
from sb3_fail.demonstrations.readers import native

RNG = np.random.default_rng(0)
# More than ten, so that sorting their names alphabetically would show.
EPISODES = [RNG.standard_normal((3 + number % 4, 2), np.float32) for number in range(12)]
DICT_EPISODES = [{"observation": rows, "goal": rows[:, 0]} for rows in EPISODES]
TERMINATED = [number % 3 == 0 for number in range(12)]
RAGGED = np.array(EPISODES, dtype=object)


def assert_loads(source, expected=EPISODES, terminated=None, **options):
    demos = Demonstrations.load(source, **options)
    np.testing.assert_equal(demos.episodes, expected)
    assert (demos.terminated if terminated is None else demos.terminated.tolist()) == terminated
    return demos


def transitions():
    ends = np.concatenate([np.arange(len(rows) - 1) == len(rows) - 2 for rows in EPISODES])
    terminals = ends & np.repeat(TERMINATED, [len(rows) - 1 for rows in EPISODES])
    return {
        "observations": np.concatenate([rows[:-1] for rows in EPISODES]),
        "next_observations": np.concatenate([rows[1:] for rows in EPISODES]),
        "actions": np.ones((len(ends), 2)),
        "terminals": terminals,
        "timeouts": ends & ~terminals,
    }


@pytest.mark.parametrize("data", [EPISODES, DICT_EPISODES])
def test_our_file_round_trips(tmp_path, data):
    demos, buffer = Demonstrations(data, TERMINATED, {"score": np.float32(0.5)}), io.BytesIO()
    demos.save(tmp_path / "new" / "demos")
    demos.save(buffer)
    buffer.seek(0)
    for source in tmp_path / "new" / "demos", buffer, demos:
        assert assert_loads(source, data, TERMINATED).metadata == {"score": 0.5}


def test_format_version_1_still_loads():
    expected = [np.arange(6).reshape(3, 2), np.arange(6, 10).reshape(2, 2)]
    demos = assert_loads(Path(__file__).with_name("format_1.npz"), expected, [False, True])
    assert demos.metadata == {"env_id": "Example-v0"}


def test_newer_and_damaged_files_are_refused(tmp_path):
    path = tmp_path / "demos.npz"
    np.savez(path, **{native.VERSION_KEY: native.FORMAT_VERSION + 1})
    with pytest.raises(ValueError, match="Upgrade sb3_fail"):
        Demonstrations.load(path)
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(ValueError, match="damaged"):
        Demonstrations.load(path)


def test_arrays_in_memory():
    assert_loads(RAGGED)
    assert_loads({"obs": EPISODES})
    assert_loads([rows.tolist() for rows in EPISODES])
    assert_loads(iter(DICT_EPISODES), DICT_EPISODES)
    assert_loads([[{"x": row} for row in rows] for rows in EPISODES], [{"x": rows} for rows in EPISODES])
    assert_loads(np.stack(EPISODES[::4]), EPISODES[::4])
    assert_loads(transitions(), terminated=TERMINATED)
    paths = [
        {"observations": rows, "actions": rows[1:], "terminals": [False] * (len(rows) - 2) + [flag]}
        for rows, flag in zip(EPISODES, TERMINATED, strict=True)
    ]
    assert_loads(paths, terminated=TERMINATED)
    with pytest.warns(UserWarning, match="one episode"):
        assert_loads(EPISODES[0], EPISODES[:1])


def test_no_key_is_dropped_or_leaked_silently():
    assert_loads([{"obs": EPISODES[0], "goal": EPISODES[0]}], [{"obs": EPISODES[0], "goal": EPISODES[0]}])
    recorded = [episode | {"action": episode["goal"]} for episode in DICT_EPISODES]
    with pytest.raises(ValueError, match="columns="):
        Demonstrations.load(recorded)
    assert_loads(recorded, DICT_EPISODES, columns=["observation", "goal"])


def test_numpy_files(tmp_path):
    rows, numbers = np.concatenate(EPISODES), np.repeat(range(12), list(map(len, EPISODES)))
    np.savez(tmp_path / "each.npz", *EPISODES)
    np.savez(tmp_path / "numbered.npz", obs=rows, episode=numbers, actions=rows)
    np.savez(tmp_path / "starts.npz", obs=rows, episode_starts=np.diff(numbers, prepend=-1) > 0)
    for path in tmp_path.iterdir():
        assert_loads(path)
    (tmp_path / "folder").mkdir()
    for number, episode in enumerate(EPISODES):
        np.save(tmp_path / "folder" / f"episode_{number}.npy", episode)
    assert_loads(tmp_path / "folder")


def test_a_stack_must_not_have_ends_inside_it():
    arrays = {"obs": np.zeros((2, 4, 3)), "terminals": np.array([[0, 0, 1], [0, 0, 0]])}
    assert_loads(arrays, list(arrays["obs"]), [True, False])
    with pytest.raises(ValueError, match="inside episode 1"):
        Demonstrations.load(arrays | {"dones": np.array([[0, 0, 1], [1, 0, 0]])})


def test_shuffled_transitions_are_refused():
    order = RNG.permutation(len(transitions()["actions"]))
    with pytest.raises(ValueError, match="shuffled"):
        Demonstrations.load({key: array[order] for key, array in transitions().items()})


def test_pickles_load_only_when_asked(tmp_path):
    np.save(tmp_path / "a.npy", RAGGED)
    np.savez(tmp_path / "b.npz", obs=RAGGED)
    for name in "c.pkl", "d.npz":
        (tmp_path / name).write_bytes(pickle.dumps(EPISODES))
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="allow_pickle=True"):
            Demonstrations.load(path)
        assert_loads(path, allow_pickle=True)


@pytest.mark.parametrize("n_episodes", [1, 12])
def test_imitations_older_file_needs_no_pickle(tmp_path, n_episodes):
    kept = EPISODES[:n_episodes]
    indices = np.cumsum([len(rows) - 1 for rows in kept[:-1]])
    terminal = TERMINATED[:n_episodes]
    np.savez(tmp_path / "a.npz", obs=np.concatenate(kept), acts=[0], indices=indices, infos=[{}], terminal=terminal)
    assert_loads(tmp_path / "a.npz", kept)


def test_what_imitation_writes(tmp_path):
    serialize, rollout, types = (pytest.importorskip(f"imitation.data.{m}") for m in ("serialize", "rollout", "types"))
    trajectories = [
        types.Trajectory(rows, np.ones((len(rows) - 1, 2)), None, flag)
        for rows, flag in zip(EPISODES, TERMINATED, strict=True)
    ]
    serialize.save(tmp_path / "theirs", trajectories)
    serialize.save(tmp_path / "ours", Demonstrations(EPISODES).to_imitation())
    loaded = serialize.load(tmp_path / "theirs")
    for source in trajectories, rollout.flatten_trajectories(trajectories), loaded, *tmp_path.iterdir():
        assert assert_loads(source).episodes[0].dtype == np.float32
    assert_loads(loaded.dataset.select([3, 1]), [EPISODES[3], EPISODES[1]])
    assert_loads(Demonstrations(DICT_EPISODES).to_imitation(), DICT_EPISODES)


def test_a_hugging_face_dataset_of_rows():
    datasets = pytest.importorskip("datasets")
    rows = [{"episode_index": n, "observation.state": row, "action": row} for n, e in enumerate(EPISODES) for row in e]
    assert_loads(datasets.Dataset.from_list(rows))
    with pytest.raises(ValueError, match="splits"):
        Demonstrations.load(datasets.DatasetDict(train=datasets.Dataset.from_list(rows)))


@pytest.mark.filterwarnings("ignore:Minari stored")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.parametrize("kind", ["box", "dict", "image"])
def test_what_minari_writes(tmp_path, data_format, kind):
    minari = pytest.importorskip("minari")
    box = gym.spaces.Box(-9, 9, (2,))
    space, data = {
        "box": (box, EPISODES),
        "dict": (gym.spaces.Dict(a=box, b=box), [{"a": rows, "b": -rows} for rows in EPISODES]),
        "image": (gym.spaces.Box(0, 255, (32, 32, 3), np.uint8), [np.full((3, 32, 32, 3), 128, np.uint8)] * 12),
    }[kind]
    storage = minari.dataset.minari_storage.MinariStorage.new(tmp_path / "data", space, box, data_format=data_format)
    for observations, flag in zip(data, TERMINATED, strict=True):
        zeros = [0] * (episodes.count_rows(observations) - 1)
        steps = {
            "actions": np.ones((len(zeros), 2), np.float32),
            "rewards": zeros,
            "truncations": list(map(bool, zeros)),
        }
        ends = [False] * (len(zeros) - 1) + [flag]
        storage.update_episodes(
            [minari.data_collector.EpisodeBuffer(observations=observations, terminations=ends, **steps)]
        )
    storage.update_metadata({"dataset_id": "test-v0", "minari_version": minari.__version__})
    dataset = minari.MinariDataset(storage)
    for source in tmp_path, dataset, dataset.iterate_episodes():
        assert_loads(source, data, TERMINATED)
    assert ("image_encoding" in Demonstrations.load(dataset).metadata) == (kind == "image")
    if kind == "dict":
        assert_loads(tmp_path, [episode["b"] for episode in data], TERMINATED, columns="b")
        assert_loads(dataset, [{"a": episode["a"]} for episode in data], TERMINATED, columns=["a"])
    assert_loads(dataset.filter_episodes(lambda episode: episode.id > 9), data[10:], TERMINATED[10:])
    if (kind, data_format) == ("dict", "hdf5"):
        (tmp_path / "data" / "metadata.json").write_text(json.dumps({"env_spec": "no longer buildable"}))
        assert_loads(tmp_path, data, TERMINATED)


def test_d4rl_style_hdf5(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.update(transitions() | {"infos/qpos": [0]})
    assert_loads(tmp_path / "a.hdf5", terminated=TERMINATED)
    with h5py.File(tmp_path / "a.hdf5", "a") as file:
        del file["next_observations"]
    assert_loads(tmp_path / "a.hdf5", [rows[:-1] for rows in EPISODES], TERMINATED)


def test_a_huge_array_is_refused_unread(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.create_dataset("observations", (2**30, 2**10), "f4", chunks=True)
    with pytest.raises(ValueError, match=r"4096\.0 GiB, and the limit is 8"):
        Demonstrations.load(tmp_path / "a.hdf5")


def test_importing_loads_no_heavy_library():
    heavy = {"torch", "stable_baselines3", "pyarrow", "h5py", "pandas", "minari", "imitation"}
    code = f"import sys, sb3_fail.demonstrations; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).strip() == b"[]"


def test_flags_that_stay_true_end_nothing():
    step = np.tile(np.arange(30), 2)
    maze = {"observations": RNG.random((60, 2)), "terminals": step >= 22}
    assert_loads(maze | {"timeouts": step == 29}, np.split(maze["observations"], 2), [False, False])
    with pytest.raises(ValueError, match="'terminals' is true at both rows 22 and 23"):
        Demonstrations.load(maze)


def test_a_reset_is_not_the_last_observation_of_the_episode_before():
    rows, fell = RNG.random((24, 2)), np.arange(23) % 8 == 7
    flat = {"observations": rows[:-1], "next_observations": rows[1:], "terminals": fell}
    assert_loads(flat, np.split(rows, 3), [True, True, False])


def test_whole_numbers_may_end_where_the_next_episode_begins():
    flat = {"obs": [0.0, 1, 0, 1, 0, 1], "next_obs": [1.0, 0, 1, 2, 1, 2], "dones": [0, 1] * 3}
    assert_loads(flat, [[0, 1, 0], [0, 1, 2], [0, 1, 2]])


def test_flags_that_are_never_true_mark_nothing():
    with pytest.warns(UserWarning, match="Nothing marks"):
        Demonstrations.load({"observations": RNG.random((9, 2)), "terminals": np.zeros(9, bool)})


def test_stacks_and_rows_of_matrices_are_told_apart():
    stack, ends = RNG.random((4, 10, 3)), [False, True, False, True]
    assert_loads({"obs": stack, "terminated": ends}, list(stack), ends)
    assert_loads({"obs": stack[:, :-1], "next_obs": stack[:, 1:]}, list(stack))
    matrices = RNG.random((20, 3, 3))
    assert_loads({"obs": matrices, "dones": np.arange(20) % 10 == 9}, np.split(matrices, 2))
    with pytest.raises(ValueError, match="unclear how 'lengths'"):
        Demonstrations.load({"obs": stack, "lengths": [5, 6, 7, 8]})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([{"obs": np.zeros((4, 2)), "acts": np.zeros(4)}] * 2, "shuffled batches"),
        ({"obs": np.zeros((4, 2)), "episode": [0, 1, 0, 1]}, "resumes at row 2"),
        ({"obs": np.zeros((4, 2)), "episode": [0] * 4, "env_id": [0, 0, 1, 1]}, "'env_id' changes"),
        ({"obs": np.zeros((4, 2)), "time": [0, 0.1, 0.2, 0.9]}, "from 0.2 at row 2 to 0.9 at row 3"),
        ({"obs": np.zeros((4, 2)), "time": [0, 0.1, 0, 0.1]}, "from 0.1 at row 1 to 0 at row 2"),
        ({"demo_0": {"obs": np.eye(3), "next_obs": np.eye(3)}}, "'demo_0'.*row 0 is not the observation after"),
        ({"traj_0": {"obs": {}, "actions": np.zeros(3)}}, "'obs' is empty"),
    ],
)
def test_arrays_whose_order_is_in_doubt_are_refused(source, message):
    with pytest.raises(ValueError, match=message):
        Demonstrations.load(source)


def test_hugging_face_episodes_need_no_actions_but_cannot_be_streamed():
    datasets = pytest.importorskip("datasets")
    dataset = datasets.Dataset.from_dict({"obs": EPISODES, "terminal": TERMINATED})
    assert_loads(dataset)
    with pytest.raises(ValueError, match="stream"):
        Demonstrations.load(dataset.to_iterable_dataset())


def test_a_minari_episode_that_lacks_an_observation_is_named():
    episode = SimpleNamespace(id=7, observations=EPISODES[0], terminations=np.zeros(len(EPISODES[0]), bool))
    with pytest.warns(UserWarning, match="episode 7 has 3 observations for 3 steps"):
        Demonstrations.load([episode])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.npz", "version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("a.txt", '{\n"Frames": [[0, 1],\n[2, 3]]}', "JSON, not a table"),
        ("a.jsonl", "[0, 1]\n[2, 3]", "Line 1 is not a JSON object"),
        ("a.csv.gz", "x,y\n", "damaged"),
        ("a.mat", "x,y\n", "not a MATLAB file"),
        ("a/dataset_dict.json", '{"splits": ["train"]}', r"splits \['train'\]"),
    ],
)
def test_a_refusal_says_what_the_file_really_is(tmp_path, name, text, message):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        Demonstrations.load(tmp_path / Path(name).parts[0])


@pytest.mark.parametrize("other", ["day2/b.csv", "b.npy", "b.xlsx"])
def test_no_recording_in_a_folder_is_passed_over(tmp_path, other):
    for name in "a.csv", "c.txt", "README.txt", "plots/a.png":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x\n0.5\n0.6\n")
    assert len(Demonstrations.load(tmp_path)) == 2
    (tmp_path / other).parent.mkdir(exist_ok=True)
    (tmp_path / other).write_text("x\n0.5\n0.6\n")
    with pytest.raises(ValueError, match=Path(other).parts[0]):
        Demonstrations.load(tmp_path)


def test_metadata_holds_only_what_is_true_of_every_file():
    one, three = (Demonstrations(EPISODES[:n], None, {"env_id": "A-v0", "expert_return": n, "n": n}) for n in (1, 3))
    assert Demonstrations.load([one, three]).metadata == {"env_id": "A-v0", "expert_return": 2.5}
    three.metadata["env_id"] = "B-v0"
    assert Demonstrations.load([one, three]).metadata == {}


def test_sizes_are_summed_over_a_source_before_anything_is_read(tmp_path):
    for number in range(3):
        with (tmp_path / f"{number}.npy").open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (2**30,)})
    for source in tmp_path, sorted(tmp_path.iterdir()):
        with pytest.raises(ValueError, match=r"12\.0 GiB, and the limit is 8"):
            Demonstrations.load(source)
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        for number in range(3):
            file.create_dataset(f"demo_{number}/obs/image", (2**20, 2**10), "f4", chunks=True)
            file[f"demo_{number}/obs/joints"] = EPISODES[number]
    with pytest.raises(ValueError, match=r"12\.0 GiB"):
        Demonstrations.load(tmp_path / "a.h5")
    assert_loads(tmp_path / "a.h5", EPISODES[:3], columns="obs/joints")
