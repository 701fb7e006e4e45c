"""Tables as people save them give the right episodes, or a refusal that says where and what to do."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_fail.demonstrations import Demonstrations
from sb3_fail.demonstrations.checks import conform

HEADER = "episode,step,x,v,action,reward"
ROWS = ["2,0,0.5,-1.25,1,9", "2,1,1.5,2.5,0,9", "2,2,2.5,3e-2,,", "10,0,7,8,1,9", "10,1,9,10.5,,"]
PLAIN = "\n".join([HEADER, *ROWS]) + "\n"
EXPECTED = [[[0.5, -1.25], [1.5, 2.5], [2.5, 0.03]], [[7, 8], [9, 10.5]]]


@pytest.fixture
def load(tmp_path):
    def load_text(text, **options):
        (tmp_path / "table.csv").write_bytes(text.encode(options.get("encoding", "utf-8")))
        return Demonstrations.load(tmp_path / "table.csv", **options)

    return load_text


def values(demos):
    return [episode.tolist() for episode in demos.episodes]


SAME_TABLE = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "spaces": PLAIN.replace(",", " "),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": "\n".join(f'"{row}"' for row in PLAIN.replace(",", '","').replace(".", ",").split()),
    "padding": PLAIN.replace(",", ", "),
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "title": "Run 3, robot A\n\n" + PLAIN,
    "padded title": "Episode,3,,,,\n,,,,,\n" + PLAIN,
    "commented header": "# made by savetxt\n# " + PLAIN + "# the end\n",
    "units": "\n".join([HEADER, "-,-,m,m/s,N,-", *ROWS]),
    "line break in the header": PLAIN.replace("x,v", '"x\n(m)","v\n(m/s)"'),
    "blank rows": "\n".join([HEADER, "", *ROWS[:3], ",,,,,", "  ", *ROWS[3:], "", ""]),
    "repeated header": "\n".join([HEADER, *ROWS[:3], HEADER, *ROWS[3:]]),
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "other names": PLAIN.replace(HEADER, "Episode ID,Time (s),X,V,expertAction[0],Total Reward"),
    "index": "\n".join(["," + HEADER, *(f"{number},{row}" for number, row in enumerate(ROWS))]),
    "shuffled": "\n".join([HEADER, *(ROWS[number] for number in (4, 1, 3, 2, 0))]),
    "labels": "\n".join([HEADER + ",operator", *(f"take{row},Zoë; Al" for row in ROWS)]),
    "odd labels": "\n".join([HEADER + ",room", ROWS[0] + ",4 &lt;5;", *(row + f",lab {len(row)}" for row in ROWS[1:])]),
    "short names beside obs": PLAIN.replace(HEADER, "ep,t,obs_0,obs_1,a,r"),
    "arrays in cells": 'episode,obs\n2,"[0.5, -1.25]"\n2,[1.5 2.5]\n2,"[ 2.5\n 3e-2 ]"\n10,[7. 8.]\n10,[ 9.  10.5]',
    "transitions": "episode,x,v,next_x,next_v\n2,0.5,-1.25,1.5,2.5\n2,1.5,2.5,2.5,0.03\n10,7,8,9,10.5",
    "padded dates": "episode, time, x, v\n"
    + "\n".join("{}, 2024-05-01T10:00:0{}, {}, {}".format(*row.split(",")) for row in ROWS),
    "timestamps": "episode,timestamp,x,v\n"
    + "\n".join("{},2024-05-01T10:00:0{}.5Z,{},{}".format(*row.split(",")) for row in reversed(ROWS)),
}


@pytest.mark.parametrize("name", SAME_TABLE)
def test_every_spelling_gives_the_same_episodes(load, name):
    assert values(load(SAME_TABLE[name])) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN.replace("10.5", "nan"), r"row 6 \(episode 10\), column 'v'.*Fill it in"),
        ("Title\n\n" + PLAIN.replace("10,0,7", "\n \n10,0,"), r"row 9 \(episode 10\), column 'x'"),
        (PLAIN.replace("1.5", "#DIV/0!"), r"row 3 \(episode 2\), column 'x' has '#DIV/0!'"),
        (PLAIN.replace("1.5", '"1,500.5"'), "thousands"),
        (PLAIN.replace(",", ";").replace(".", ",").replace("1,5", "1.500"), "'1.500', which is not a number"),
        (PLAIN.replace("2,1,1.5,", "2,1,"), "Row 3 has 5 cells, not 6"),
        (PLAIN.replace("2,2,", "2,1,"), "from 1 at row 3 .* to 1 at row 4"),
        (PLAIN.replace("2,2,", "2,5,"), "from 1 at row 3 .* to 5 at row 4"),
        (PLAIN.replace("10,1,", ",1,"), "Row 6 has no value in the column 'episode'"),
        (PLAIN.replace("2,2,", "2.0,2,"), "Spell each episode one way"),
        (PLAIN.replace("x,v", "x,x"), "More than one column is named 'x'"),
        (PLAIN.replace("action", "a"), r"unclear whether \['a'\].*columns="),
        (PLAIN.replace("x,v", "obs_0,torque"), r"unclear whether \['torque'\]"),
        (PLAIN.replace("step", "trial"), "episode_column="),
        (PLAIN.replace("episode", "take"), "episode_column="),
        ("episode,x\n1,0\n2,0\n1,1\n2,1", "row 4 .*resumes.*time_column="),
        ("episode;x\n1;1,250\n1;2,500", "decimal=','"),
        ("episode;x\n1;1.250\n1;2.500", r"decimal='\.'"),
        ("episode,step,obs\n1,0,[1 2]\n1,1,[3]", "row 3 .*1 values where the first row has 2"),
        ("env_id,episode,x\n0,0,1\n1,0,5\n0,0,2\n1,0,6", "'env_id', another episode begins at row 3"),
        ("episode,x,done\n0,1,0\n0,2,1\n0,3,0\n0,4,1", "'done', another episode begins at row 4"),
        ("episode,x\n0,1\n0,2\nTotal,3", r"only row .* row 4 \(episode Total\)"),
        ("episode,x\n7,0,1\n7,0,2\n7,0,3", "Column 3 has values but no name"),
        (PLAIN.replace("action", "expertaction"), "unclear"),
        ("person,trial,x\nann,1,1\nann,1,2\nbob,1,3\nbob,1,4", "'person', another episode begins at row 4"),
        ("subject,trial,t,x\n1,1,0,1\n2,1,1,2\n1,1,2,3\n2,1,3,4", "'subject', another episode begins at row 3"),
        ("episode,time,x\n0,0,0\n0,0.1,1\n0,0.2,2\n0,5,3", "from 0.2 at row 4 .* to 5 at row 5 .*time_unit="),
        ("episode,step,x\n0,0,0\n0,1,0\n0,4,0\n0,6,0\n0,9,0", "rows were lost"),
        ("episode,time,x\n0,59.8,1\n0,59.9,2\n0,0.0,3", "rows were lost"),
        ("episode,Ca,T\n0,1,350.5\n0,2,340.5\n0,3,345.5", "a time or a measurement"),
        ("episode,T,time,x\n0,350.5,0,1\n0,340.5,1,2", r"unclear whether \['T'\]"),
        ("episode,thumb,index\n0,1,0.9\n0,2,0.5", r"unclear whether \['index'\]"),
        ("episode,x,next_x\n0,5,6\n0,9,10", r"\['next_x'\] at row 2 .* not the observation at row 3"),
        ("episode,x\n0,1\n0,2\n#1,8\n#1,9", "Row 4 .*commented out"),
        ('episode,"x\n(m)"\n0,1\n0,2\n0,3,4', "Row 4 has 3 cells"),
        (HEADER, "no episodes"),
        ("", "no episodes"),
    ],
)
def test_refusals_name_the_place_and_the_remedy(load, text, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        load(text)


def test_options_settle_what_is_unclear(load):
    assert values(load(PLAIN.replace("x,v", "r,a"), columns=["R", "a"])) == EXPECTED
    assert values(load(PLAIN.replace("episode,step", "take,k"), episode_column="take", time_column="k")) == EXPECTED
    assert values(load("episode,x\n1,0\n2,5\n1,1\n2,6", time_column=False)) == [[[0], [1]], [[5], [6]]]
    assert values(load("episode;x\n1;1,250\n1;2,500", decimal=",")) == [[[1.25], [2.5]]]
    assert values(load("episode,t,x\n1,5,0\n1,4,1", columns=["x", "t"])) == [[[0, 5], [1, 4]]]
    people = "who,trial,x\nann,1,1\nann,1,2\nbob,1,3\nbob,1,4"
    assert values(load(people, episode_column=["who", "trial"])) == [[[1], [2]], [[3], [4]]]
    assert values(load(people, episode_column="trial")) == [[[1], [2], [3], [4]]]
    assert values(load("episode,x,index\n0,1,0.9\n0,2,0.5", columns="x")) == [[[1], [2]]]
    assert values(load(PLAIN, encoding="utf-16")) == EXPECTED


def test_text_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "table.csv").write_text(PLAIN, encoding="utf-16")
    with pytest.raises(ValueError, match="encoding="):
        Demonstrations.load(tmp_path / "table.csv")


def test_numbered_columns_are_put_in_order_within_their_family(load):
    assert values(load("episode,obs_10,obs_2\n0,1,2\n0,3,4")) == [[[2, 1], [4, 3]]]
    assert values(load("episode,x1,y1,x2,y2\n0,1,2,3,4\n0,5,6,7,8")) == [[[1, 2, 3, 4], [5, 6, 7, 8]]]


def test_flags_say_how_episodes_ended(load):
    text = "episode,x,{}\n0,1,False\n0,2,TRUE\n1,1,0\n1,2,"
    assert load(text.format("terminated")).terminated.tolist() == [True, False]
    assert load(text.format("done")).terminated is None
    assert load(text.format("truncated")).terminated is None
    assert load(text.format("truncated") + "1").terminated.tolist() == [False, False]
    assert load("episode,x,done,timeout\n0,1,0,0\n0,2,1,0\n1,1,0,0\n1,2,1,1").terminated.tolist() == [True, False]


def test_columns_become_dict_keys(load):
    space = spaces.Dict(goal=spaces.Box(-9, 9, (2,)), room=spaces.Discrete(4))
    text = "episode,room,Goal_0,Goal_1\n0,3,1,2\n0,2,3,4"
    for demos in load(text), load(text, columns={"goal": "goal_*", "room": "room"}):
        np.testing.assert_equal(conform(demos, space).episodes, [{"goal": [[1, 2], [3, 4]], "room": [3, 2]}])


@pytest.mark.parametrize("header", ["", "x,v\n", "# x,v\n"])
def test_a_folder_holds_one_episode_a_file(tmp_path, header):
    for name, rows in zip(["run2.csv", "run10.csv"], EXPECTED, strict=True):
        (tmp_path / name).write_text(header + "\n".join(f"{x},{v}" for x, v in rows))
    (tmp_path / "README.txt").write_text("Two runs.")
    assert values(Demonstrations.load(tmp_path)) == EXPECTED


def test_a_first_row_of_zero_and_one_is_not_dropped_as_a_header(tmp_path):
    (tmp_path / "run.csv").write_text("0,1\n2,3\n4,5")
    with pytest.raises(ValueError, match="header or data"):
        Demonstrations.load(tmp_path)
    (tmp_path / "run.csv").write_text("0,1,2\n0.5,3.0,4.0\n1.5,6.0,7.0")
    assert values(Demonstrations.load(tmp_path)) == [[[0.5, 3, 4], [1.5, 6, 7]]]


def test_files_of_a_folder_must_agree_on_their_columns(tmp_path):
    (tmp_path / "1.csv").write_text("x,v\n1,2\n3,4")
    (tmp_path / "2.csv").write_text("v,x\n2,1\n4,3")
    with pytest.raises(ValueError, match=r"2\.csv has the columns \['v', 'x'\]"):
        Demonstrations.load(tmp_path)
    with pytest.raises(ValueError, match=r"2\.csv has the columns"):
        Demonstrations.load(tmp_path, columns={"state": "*"})
    assert values(Demonstrations.load(tmp_path, columns=["x", "v"])) == [[[1, 2], [3, 4]]] * 2


@pytest.mark.parametrize("in_one_cell", [False, True])
def test_what_pandas_writes(tmp_path, in_one_cell):
    pd = pytest.importorskip("pandas")
    rows = np.concatenate(EXPECTED)
    frame = pd.DataFrame({"observation": list(rows)} if in_one_cell else rows)
    frame = frame.assign(episode=[2, 2, 2, 10, 10], action=1, reward=0.5).sample(frac=1, random_state=0)
    frame.to_csv(tmp_path / "a.csv")
    frame.to_csv(tmp_path / "b.tsv", sep="\t")
    frame.to_csv(tmp_path / "c.csv", sep=";", decimal=",", encoding="utf-8-sig")
    frame.rename(columns=str).to_parquet(tmp_path / "d.parquet")
    for source in [frame, *tmp_path.iterdir()]:
        assert values(Demonstrations.load(source)) == EXPECTED, source
