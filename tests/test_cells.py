"""Cells and files as R, Excel and people write them: the clean result, or the cell's name."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import as_lists

import bayesirl as birl

STEPS = "episode,step,state,action"
ANY = birl.MDP(np.full((3, 2, 3), 1 / 3), discount=0.9, states=[*"abc"], actions=["rest", "run"])
NUMBERED = ANY.replace(states=None, actions=None)
TWO = birl.Demonstrations([([0], None), ([1], None)], ids=["p", "q"])


@pytest.fixture
def file(tmp_path):
    """Write a file whose lines are separated by " / "."""

    def write(*lines):
        (path := tmp_path / "t.csv").write_text("\n".join(lines).replace(" / ", "\n"), "utf-8")
        return path

    return write


@pytest.mark.parametrize("filler", ["NA", "NaN", "N/A", "NULL", ".", "-", "-1", "999", "None"])
def test_a_filler_on_last_rows_is_no_action(file, filler):
    path = file(STEPS, f"p,1,0,1 / p,2,2,{filler} / q,1,1,0 / q,2,0,{filler}")
    assert as_lists(birl.read_demonstrations(path, NUMBERED)) == [([0, 2], [1]), ([1, 0], [0])]
    if filler in ("-1", "999", "None"):  # which may be real, where nothing lists the actions
        with pytest.raises(ValueError, match=f"row 3: action is '{filler}', which may mean"):
            birl.estimate_mdp(path, discount=0.9)
    else:
        assert birl.estimate_mdp(path, discount=0.9).actions == range(2)


def test_real_labels_that_look_like_fillers_are_kept(file):
    path = file(STEPS, "p,1,NA,-1 / p,2,EU,1 / p,3,NA,-1 / q,1,EU,1 / q,2,-1,")
    mdp = birl.estimate_mdp(path, discount=0.9, terminal=[-1])
    assert (mdp.states, mdp.actions) == (("-1", "EU", "NA"), (-1, 1))
    assert as_lists(birl.read_demonstrations(path, mdp)) == [([2, 1, 2], [0, 1, 0]), ([1, 0], [1])]


@pytest.mark.parametrize(
    "text",
    [
        '"","episode","step","state","action" / "1","p",1,"NA","run" / "2","p",2,"b",NA',
        '"episode"\t"step"\t"state"\t"action" / "1"\t"p"\t1\t"NA"\t"run" / "2"\t"p"\t2\t"b"\tNA',
        '"episode" "step" "state" "action" / "1" "p" 1 "NA" "run" / "2" "p" 2 "b" NA',
    ],
    ids=["write.csv", "write.table with tabs", "write.table"],
)
def test_rs_files_are_read(file, text):
    mdp = ANY.replace(states=["NA", "b", "c"])
    assert as_lists(birl.read_demonstrations(file(text), mdp)) == [([0, 1], [1])]


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        (STEPS, "p,1,0,0 / p,2,NA,1 / p,3,1,0", "row 3: state is 'NA', which marks a missing"),
        (STEPS, "p,1,a,go / p,2,nan,go / p,3,b,go", "row 3: state is 'nan'"),
        (STEPS, "p,1,a,go / p,2,b,NA / p,3,a,go", "row 3: action is 'NA'"),
        (STEPS, "p,1,0,0 / p,2,1,end", "row 3: action is 'end', which may mean"),
        (STEPS, "p,1,a,go / p,2,#N/A,go", "row 3: state is '#N/A'.*spreadsheet's error"),
        (STEPS + ",next_state", "p,1,0,0,1 / p,2,1,0,-1", "row 3: next_state is '-1'"),
        (STEPS + ",agent", "p,1,0,0,1 / q,1,0,0,NA", "row 3: agent is 'NA'"),
        (
            '"episode","step","state","action"',
            '"p",1,NA,"go" / "p",2,"a","go"',
            "row 2: state is blank",
        ),
        (STEPS, "p,1,0,0 / Subtotal,1,0,0 / q,1,0,0 / Subtotal,2,0,0", "row 3: .*row of totals"),
        (STEPS, "p,1,0,0 / Grand Total,1,0,0", "row 3: episode is 'Grand Total'"),
        (STEPS, "1.23457E+11,1,0,0 / 1.23457E+11,2,0,0", "row 2: .*lost its last digits"),
        (STEPS + ",next_state", "p,1,007,0,8 / q,1,8,0,7", "next_state '7' looks like '007'"),
        (STEPS, "p,1,1,0 / p,2,999,0 / p,3,1.000,0", "row 4: state is '1.000'.*thousands"),
    ],
)
def test_a_stray_cell_does_not_become_a_name(file, header, rows, message):
    with pytest.raises(ValueError, match=message):
        birl.estimate_mdp(file(header, rows), discount=0.9)


def test_ids_with_separators_or_exponents_are_their_numbers(file):
    for rows, ids in (("1 1.000 1.001", [1, 1000, 1001]), ("99999 1e+05", [99_999, 100_000])):
        path = file(STEPS, *(f"{own},1,a,run" for own in rows.split()))
        assert birl.read_demonstrations(path, ANY).ids.tolist() == ids


def test_a_number_stands_for_a_name_only_in_an_order_that_was_given(file):
    moves = pd.DataFrame({"state": "a", "action": ["z", "b"], "next_state": "a", "probability": 1})
    path = file(STEPS, "p,1,a,0 / p,2,a,1")
    with pytest.raises(ValueError, match=r"row 2: action '0'.*which name a number stands for"):
        birl.read_demonstrations(path, birl.read_mdp(moves, discount=0.9))
    mdp = birl.read_mdp(moves, discount=0.9, actions=["z", "b"])
    assert birl.read_demonstrations(path, mdp).actions.tolist() == [0, 1]
    with pytest.raises(ValueError, match=r"row 3: action '0'.*names in every row"):
        birl.read_demonstrations(file(STEPS, "p,1,a,b / p,2,a,0"), mdp)


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ('state,x,y / a,"2,500",0.5 / b,40,1 / c,3,2', None, 2500),
        ("state;x;y / a;2.500;0,5 / b;40;1 / c;3;2", None, 2500),
        ("state\tx\ty / a\t2,500\t1,000,000 / b\t40\t1 / c\t3\t2", None, 2500),
        ("state;x;y / a;2\u202f500,5;1 / b;40;1 / c;3;2", None, 2500.5),
        ('state,x,y / a,2.500,"0,5" / b,40,1 / c,3,2', ",", 2500),
        ("state;x;y / a;+,25E+2;5, / b;40;1 / c;3;2", None, 25),
        ("state;x;y / a;2,500;1 / b;40;1 / c;3;2", None, 2.5),
        ("state\tx\ty / a\t2,500\t0,5 / b\t40\t1 / c\t3\t2", None, 2.5),
        ("state,x,y / a,2.500,1 / b,40,1 / c,3,2", None, 2.5),
        ("state\tx\ty / a\t2.500\t0,5 / b\t40\t1 / c\t3\t2", None, None),
        ("state;x;y / a;2,500;0.5 / b;40;1 / c;3;2", None, None),
        ('state,x,y / a,"2,500",1 / b,40,1 / c,3,2', None, None),
    ],
)
def test_a_mark_separates_thousands_only_where_the_file_shows_it(file, text, decimal, expected):
    source = birl.File(file(text), decimal=decimal)
    if expected is None:
        with pytest.raises(ValueError, match=r"row 2: x is '2.500', which may be a decimal or"):
            birl.read_features(source, ANY)
    else:
        assert birl.read_features(source, ANY).values[:, 0].tolist() == [expected, 40, 3]


def test_no_column_of_numbers_is_lost(file):
    names = ["s", "€", "#", "x", "x.1", "X", "name"]
    rows = (f"{n},{state},1,2,3,4,5,6,7,fine" for n, state in enumerate("abc"))
    path = file(f",state,{','.join(names)},Notes", *rows)
    found = birl.read_features(path, ANY)
    assert (found["feature"].values.tolist(), found[0].values.tolist()) == (names, [*range(1, 8)])
    assert birl.read_features(path, ANY, use=["€", "X"])[0].values.tolist() == [2, 6]
    with pytest.raises(ValueError, match=r"'xs' may be any of \['x', 'X'\]"):
        birl.read_features(path, ANY, use=["xs"])
    for text in (",state,x / 0.5,a,1 / 1,b,1 / 2,c,1", "state,,x / a,0,1 / b,1,1 / c,2,1"):
        with pytest.raises(ValueError, match="numbers but no header"):
            birl.read_features(file(text), ANY)
        assert birl.read_features(file(text), ANY, use="x").shape == (3, 1)


def test_the_rows_own_names_may_be_the_states(tmp_path):
    frame = pd.DataFrame({"x": [3.0, 1, 2]}, [*"cab"])
    frame.to_csv(path := tmp_path / "t.csv")
    for source in (frame, frame.rename_axis("State"), path):
        assert birl.read_features(source, ANY).values.tolist() == [[1], [2], [3]]
    with pytest.raises(ValueError, match="no column 'state'"):
        birl.read_features(frame.reset_index(drop=True), ANY)


@pytest.mark.parametrize("delimiter", ",;")
def test_a_table_may_be_very_wide(tmp_path, delimiter):
    values = np.random.default_rng(0).normal(size=(3, 9000))
    frame = pd.DataFrame(values, [*"abc"]).add_prefix("a feature called ")
    frame.to_csv(tmp_path / "t.csv", sep=delimiter, index_label="state")
    assert_allclose(birl.read_features(tmp_path / "t.csv", ANY), values)


def zipped(path, data):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("t.csv", data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz", ".zip"])
def test_compression_and_byte_order_marks_are_read(tmp_path, encoding, suffix):
    data, path = (
        "state\tsjø\r\nc\t3\r\na\t1\r\nb\t2\r\n".encode(encoding),
        tmp_path / f"t.txt{suffix}",
    )
    packers = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
    zipped(path, data) if suffix == ".zip" else path.write_bytes(packers[suffix](data))
    assert birl.read_features(path, ANY).sel(feature="sjø").values.tolist() == [1, 2, 3]


def test_a_workbooks_error_is_not_a_blank_but_rs_na_is(file, tmp_path):
    book = openpyxl.Workbook()
    for row in (["episode", "rank"], ["p", 1], ["q", "#REF!"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="row 3: rank is '#REF!'"):
        birl.read_ranks(tmp_path / "t.xlsx", TWO)
    with pytest.raises(ValueError, match="`encoding` has no effect"):
        birl.read_ranks(birl.File(tmp_path / "t.xlsx", encoding="cp1252"), TWO)
    assert birl.read_ranks(file("episode,rank / p,NA / q,1"), TWO) == {1: 1}
    with pytest.raises(ValueError, match="row 2: rank is -99"):
        birl.read_ranks(file("episode,rank / p,-99 / q,1"), TWO)


def with_steps(steps):
    """The walk a, b, c, a, in rows that are out of order."""
    columns = {"episode": "p", "step": steps, "state": [*"abca"], "action": "run"}
    return pd.DataFrame(columns).iloc[[2, 0, 3, 1]]


DAYS = pd.date_range("2023-12-30", periods=4)


@pytest.mark.parametrize(
    "steps",
    [
        DAYS,
        DAYS.date,
        DAYS.strftime("%d.%m.%Y"),
        DAYS.strftime("%m/%d/%y"),
        DAYS.strftime("%d/%m/%Y %H:%M"),
        DAYS.strftime("%d %b %Y"),
        DAYS.strftime("%Y%m%d").astype(int),
        ["1/9/2024", "1/10/2024", "1/11/2024", "1/12/2024"],  # in order, whichever is the month
        pd.date_range("2024-03-29", periods=4, tz="Europe/Oslo"),  # one day has 23 hours
        pd.period_range("2023-11", periods=4, freq="M"),
        [202311, 202312, 202401, 202402],
        pd.period_range("2023Q3", periods=4, freq="Q"),
        pd.to_timedelta([9, 10, 11, 12], "s"),
        ["9:59", "10:00", "10:01", "10:02"],
        ["2024-01-01 08:00:01", "2024-01-01 08:00:09", "2024-01-01 08:03", "2024-01-02"],
        [0.1, 0.2, 0.3, 0.4],
    ],
)
def test_steps_may_be_times(steps, tmp_path):
    (frame := with_steps(steps)).to_csv(tmp_path / "t.csv")
    for source in (frame, tmp_path / "t.csv"):
        assert as_lists(birl.read_demonstrations(source, ANY)) == [([0, 1, 2, 0], [1] * 4)]
        assert birl.estimate_mdp(source, discount=0.9).to_dense()[:, 0].argmax(1).tolist() == [
            1,
            2,
            0,
        ]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["1/2/2024", "2/1/2024", "3/1/2024", "4/1/2024"], "the day or the month first"),
        (["2024-01-01", "2024-01-02", "soon", "2024-01-04"], "index 2: step is 'soon'"),
        (["23:58", "23:59", "00:00", "00:01"], "past midnight"),
        (["Nov-23", "Dec-23", "Jan-24", "Feb-24"], "its year in full"),
    ],
)
def test_times_that_leave_the_order_open_are_refused(steps, message):
    with pytest.raises(ValueError, match=message):
        birl.read_demonstrations(with_steps(steps), ANY)


@pytest.mark.parametrize(
    "steps",
    [[1, 2, 4, 5], [0, 10, 40, 50], [0.5, 1, 2, 2.5], DAYS + pd.to_timedelta([0, 0, 2, 2], "D")],
)
def test_a_gap_is_refused_split_or_ignored_as_asked(steps):
    frame = with_steps(steps)
    with pytest.raises(ValueError, match=r"index 2: episode p jumps .*gaps='split'"):
        birl.read_demonstrations(frame, ANY)
    split = birl.read_demonstrations(frame, ANY, gaps="split")
    assert (split.ids.tolist(), split.states.tolist()) == (["p (1)", "p (2)"], [0, 1, 2, 0])
    assert birl.estimate_mdp(split, discount=0.9).to_dense()[1, 1].tolist() == [0, 1, 0]
    assert birl.estimate_mdp(frame, discount=0.9, gaps="ignore").to_dense()[1, 0, 2] == 1


def test_under_a_horizon_a_missing_first_step_is_refused(file):
    path = file(STEPS, "p,1,a,run / q,1,a,run / r,2,b,run")
    with pytest.raises(ValueError, match="row 4: episode r begins at step 2"):
        birl.read_demonstrations(path, ANY.replace(horizon=3))
