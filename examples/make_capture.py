"""Writes ``cheetah_capture.csv``. It is simulated: no animal or person was recorded.

Three of the bundled HalfCheetah demonstrations are spoilt as motion capture would be. Only the height, the pitch, the
joint angles and the forward speed are kept, at half the environment's rate, with 2% noise and 5% of the frames lost.
"""

import csv
from pathlib import Path

from benchmarks.recordings import captured

FILE = Path(__file__).with_name("cheetah_capture.csv")
TASK, FPS, N_TAKES = "HalfCheetah-v5", 10, 3
JOINTS = [f"{leg}_{joint}" for leg in ("back", "front") for joint in ("thigh", "shin", "foot")]

if __name__ == "__main__":
    demos = captured(TASK, FPS)[:N_TAKES]
    with FILE.open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["trial", "time", "height", "pitch", *JOINTS, "forward_speed"])
        for number, (times, rows) in enumerate(zip(demos.times, demos.episodes, strict=True)):
            table.writerows([number, round(time, 2), *row.round(3)] for time, row in zip(times, rows, strict=True))
