"""Time and memory of ``Demonstrations.load`` on each file format, at one size and at ten times that.

    python -m benchmarks.loading --rows 100000 1000000

Each load runs in a fresh process. Its CPU seconds include importing the format's library, and its memory is the
rise in the process's peak (Linux only). The data are 11 float32 numbers an observation, in episodes of 1,000 rows.
"""

import argparse
import json
import multiprocessing
import re
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import ledger
from sb3_fail.demonstrations import Demonstrations

EPISODE_ROWS, WIDTH, ACTION_WIDTH = 1000, 11, 3


def as_table(episodes):
    import pyarrow as pa

    rows = np.concatenate(episodes)
    episode, step = np.divmod(np.arange(len(rows)), EPISODE_ROWS)
    observations = {f"obs_{index}": column for index, column in enumerate(rows.T)}
    return pa.table({"episode": episode, "step": step, **observations, "reward": rows[:, 0]})


def write_text(path, episodes):
    from pyarrow import csv

    csv.write_csv(as_table(episodes), path, csv.WriteOptions(delimiter="\t" if path.suffix == ".tsv" else ","))


def write_decimal_commas(path, episodes):
    write_text(path, episodes)
    path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",.", b";,")))


def write_json_lines(path, episodes):
    path.write_text("\n".join(map(json.dumps, as_table(episodes).to_pylist())))


def write_parquet(path, episodes):
    from pyarrow import parquet

    parquet.write_table(as_table(episodes), path)


def write_folder(write, suffix):
    def write_each(path, episodes):
        path.mkdir()
        for number, episode in enumerate(episodes):
            write(path / f"{number}{suffix}", episode)

    return write_each


def write_d4rl(path, episodes):
    import h5py

    rows = np.concatenate(episodes)
    with h5py.File(path, "w") as file:
        file["observations"] = rows
        file["terminals"] = np.zeros(len(rows), dtype=bool)
        file["timeouts"] = np.arange(1, len(rows) + 1) % EPISODE_ROWS == 0


def write_legacy(path, episodes):
    indices = np.arange(1, len(episodes)) * (EPISODE_ROWS - 1)
    np.savez_compressed(path, obs=np.concatenate(episodes), acts=np.zeros(0), indices=indices)


def write_imitation(path, episodes):
    import datasets
    from imitation.data import serialize

    datasets.disable_progress_bars()
    serialize.save(path, Demonstrations(episodes).to_imitation())


def write_minari(data_format):
    def write(path, episodes):
        from gymnasium.spaces import Box
        from minari.data_collector import EpisodeBuffer
        from minari.dataset.minari_storage import MinariStorage

        spaces = Box(-np.inf, np.inf, (WIDTH,)), Box(-np.inf, np.inf, (ACTION_WIDTH,))
        never = np.zeros(EPISODE_ROWS - 1, dtype=bool)
        rest = {"rewards": 0.0 * never, "terminations": never, "truncations": never}
        MinariStorage.new(path, *spaces, data_format=data_format).update_episodes(
            [EpisodeBuffer(observations=rows, actions=rows[1:, :ACTION_WIDTH], **rest) for rows in episodes]
        )

    return write


WRITERS = {
    "own.npz": lambda path, episodes: Demonstrations(episodes).save(path),
    "stack.npy": np.save,
    "table.csv": write_text,
    "table.tsv": write_text,
    "decimal-commas.csv": write_decimal_commas,
    "table.jsonl": write_json_lines,
    "table.parquet": write_parquet,
    "folder-of-npy": write_folder(np.save, ".npy"),
    "folder-of-csv": write_folder(lambda path, episode: write_text(path, [episode]), ".csv"),
    "d4rl.hdf5": write_d4rl,
    "imitation-legacy.npz": write_legacy,
    "imitation": write_imitation,
    "minari-hdf5": write_minari("hdf5"),
    "minari-arrow": write_minari("arrow"),
}


def peak_megabytes():
    status = Path("/proc/self/status")
    return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) / 1024 if status.exists() else np.nan


def measure(path):
    """CPU seconds, megabytes, the number of episodes and the last of them."""
    megabytes, seconds = peak_megabytes(), time.process_time()
    demos = Demonstrations.load(path)
    return time.process_time() - seconds, peak_megabytes() - megabytes, len(demos), demos.episodes[-1]


def run(name, n_rows):
    episodes = np.random.default_rng(0).standard_normal((n_rows // EPISODE_ROWS, EPISODE_ROWS, WIDTH), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        WRITERS[name](Path(folder, name), episodes)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, megabytes, n_episodes, last = pool.apply(measure, [Path(folder, name)])
    np.testing.assert_equal((n_episodes, last.astype(np.float32)), (len(episodes), episodes[-1]))
    return {"seconds": round(seconds, 3), "megabytes": round(megabytes, 0)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    ledger.add_option(parser, "loading.json")
    args = parser.parse_args()
    done = ledger.Ledger(args.results)
    print("| Format |", *(f"{n_rows:,} rows |" for n_rows in args.rows))
    print("|---" * (len(args.rows) + 1) + "|")
    for name in args.formats:
        try:
            found = [done.get(f"{name}, {n_rows} rows", partial(run, name, n_rows)) for n_rows in args.rows]
            print(
                f"| {name} |", *("{seconds:.2f} s, {megabytes:.0f} MB |".format(**each) for each in found), flush=True
            )
        except ModuleNotFoundError as error:
            print(f"| {name} | needs {error.name} |")


if __name__ == "__main__":
    main()
