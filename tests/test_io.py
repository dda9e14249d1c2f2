import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import as_lists

from bayesirl import MDP
from bayesirl.datasets import bus_engines
from bayesirl.io import read_demonstrations, read_mdp
from bayesirl.worlds import chain

MOVES = "state,action,next_state,probability"
STEPS = "episode,step,state,action"
CORRIDOR = chain(4, discount=0.9)


@pytest.fixture
def csv(tmp_path):
    """Write a file whose lines are given apart, or separated by " / "."""

    def write(*lines):
        path = tmp_path / "table.csv"
        path.write_text("\n".join(lines).replace(" / ", "\n") + "\n", encoding="utf-8")
        return path

    return write


@given(st.integers(1, 12), st.integers(1, 3), st.booleans(), st.integers(0, 99))
def test_a_shuffled_table_of_moves_reads_back(tmp_path_factory, n_states, n_actions, named, seed):
    dense = np.random.default_rng(seed).dirichlet(np.ones(n_states), (n_states, n_actions))
    spell = "s{}".format if named else int
    rows = [(*map(spell, place), p) for place, p in np.ndenumerate(dense)]
    frame = pd.DataFrame(rows, columns=MOVES.split(",")).sample(frac=1, random_state=seed)
    path = tmp_path_factory.mktemp("moves") / "moves.csv"
    frame.to_csv(path)
    for source in (frame, path):
        mdp = read_mdp(source, discount=0.9)
        np.testing.assert_allclose(mdp.to_dense(), dense, rtol=1e-14)
        assert list(mdp.states) == list(map(spell, range(n_states)))


@given(st.lists(st.integers(1, 12), min_size=1, max_size=12), st.booleans(), st.integers(0, 99))
def test_shuffled_episodes_with_text_ids_read_back(tmp_path_factory, lengths, named, seed):
    rng, labels = np.random.default_rng(seed), ["NA", "é", "a,b"]
    mdp = MDP(np.full((3, 3, 3), 1 / 3), discount=0.9, states=labels, actions=labels)
    episodes = [tuple(rng.integers(3, size=(2, length)).tolist()) for length in lengths]
    spell = labels.__getitem__ if named else int
    rows = [
        (f"run{number}", step, spell(state), spell(action))
        for number, episode in enumerate(episodes)
        for step, (state, action) in enumerate(zip(*episode, strict=True), start=1)
    ]
    frame = pd.DataFrame(rows, columns=STEPS.split(",")).sample(frac=1, random_state=seed)
    path = tmp_path_factory.mktemp("steps") / "steps.csv"
    frame.to_csv(path, index=False)
    for source in (frame, frame.astype("category"), frame.convert_dtypes(), path):
        demos = read_demonstrations(source, mdp)
        assert as_lists(demos) == episodes
        assert demos.ids.tolist() == [f"run{number}" for number in range(len(lengths))]


def test_names_stay_names_and_can_mark_terminal_states(csv):
    path = csv(MOVES, "NA,true,007,0.5 / NA,true,null,0.25 / NA,true,null,0.25")
    mdp = read_mdp(path, discount=1, terminal=["007", "null"])
    assert (mdp.states, mdp.actions) == (("007", "NA", "null"), ("true",))
    assert mdp.to_dense()[1, 0].tolist() == [0.5, 0, 0.5]
    assert mdp.terminal.tolist() == [True, False, True]


def test_two_encodings_of_an_accent_are_one_name(csv):
    assert read_mdp(csv(MOVES, "caf\u00e9,x,cafe\u0301,1"), discount=0.9).states == ("café",)


def test_keywords_pass_through_and_given_labels_set_the_order(csv):
    path = csv("from,action,to,p", "a,x,b,1 / b,y,a,1")
    mdp = read_mdp(
        path,
        discount=0.5,
        columns={"state": "from", "next_state": "to", "probability": "p"},
        states=["b", "a"],
        actions=["y", "x"],
        available=np.eye(2),
        initial=[0, 1],
        horizon=3,
    )
    assert np.argwhere(mdp.to_dense()).tolist() == [[0, 0, 1], [1, 1, 0]]
    assert (mdp.discount, mdp.horizon, mdp.initial.tolist()) == (0.5, 3, [0, 1])


def test_unlisted_pairs_can_be_unavailable(csv):
    mdp = read_mdp(csv(MOVES, "0,0,1,1 / 1,1,0,1"), discount=0.9, missing="unavailable")
    assert mdp.available.tolist() == [[True, False], [False, True]]


def test_a_mask_counts_states_that_the_table_never_mentions(csv):
    mdp = read_mdp(csv(MOVES, "0,0,2,1"), discount=0.9, terminal=[0, 1, 1, 1])
    assert mdp.to_dense()[0, 0].tolist() == [0, 0, 1, 0]


def test_with_integer_labels_a_number_is_a_label_and_never_an_id(csv):
    path = csv(MOVES, "1,0,2,1 / 2,0,3,1")
    mdp = read_mdp(path, discount=0.9, states=range(1, 4), terminal=[3])
    assert as_lists(read_demonstrations(csv(STEPS, "a,0,1,0 / a,1,2.0,0"), mdp)) == [
        ([0, 1], [0, 0])
    ]
    with pytest.raises(ValueError, match=r"row 2: state '0' is not among .*\(1, 2, 3\)"):
        read_demonstrations(csv(STEPS, "a,0,0,0"), mdp)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("0,0,1,1 / 1,1,0,1", {}, "no row for state 0, action 1.*missing='unavailable'"),
        ("0,0,1,1", {"missing": "unavailable"}, "State 1 has no available action"),
        ("0,0,0,1", {"missing": "skip"}, "'error' or 'unavailable'; got 'skip'"),
        ("1,0,2,1 / 2,0,1,1", {}, r"row 3: state 2 .*1-based.*states=range\(1, 3\)"),
        ("0,1,0,1", {"missing": "unavailable"}, "row 2: action 1 is out of range.*1-based"),
        ("1,0,2,1", {"terminal": [False, True]}, "row 2: next_state 2 is out of range.*1-based"),
        ("0,0,1000000000000,1", {}, "row 2: next_state 1000000000000 is out of range"),
        ("0,1000000000000,0,1", {}, "row 2: action 1000000000000 is out of range"),
        ("0,0,-1,1", {}, "row 2: next_state -1 is out of range"),
        ("0,0,0.5,1", {}, r"row 2: next_state 0\.5 is out of range"),
        ("0,0,0,0.9", {}, r"State 0, action 0: .* sum to 0\.9"),
        ("0,0,0,1 / 0,0,0,0.5 / 0,0,0,-0.5", {}, r"row 4: probability is -0\.5"),
        ("0,0,0,100", {}, "row 2: probability is 100.*percentages"),
        ("0,0,0,50%", {}, "row 2: probability is '50%'.*plain number"),
        ("0,0,0,NaN", {}, "row 2: probability is 'NaN'"),
        ("0,0,0,", {}, "row 2: probability is blank"),
        ("0,0,0,1,5", {}, "cannot be read as a table"),
        ("0,0,0,1 / 0,1,0,1,5", {}, "cannot be read as a table.*line 3"),
        ("a,x,b,1", {"terminal": ["c"]}, "terminal lists 'c'"),
        ("a,x,b,1", {"terminal": [False, True]}, "`terminal` goes by position.*`states=`"),
        ("a,x,a,1", {"states": ["a", "a "]}, "cannot tell the label 'a' from 'a '"),
        ("home,x,hone,1", {"states": ["home"]}, "row 2: next_state 'hone'.*Did you mean 'home'"),
        ("", {}, "no rows of data"),
    ],
)
def test_a_bad_table_of_moves_is_refused_with_its_place_and_value(csv, rows, options, message):
    with pytest.raises(ValueError, match=message):
        read_mdp(csv(MOVES, rows), discount=0.9, **options)


@pytest.mark.parametrize(
    "lines",
    [
        (STEPS, "a,0,0,right / a,1,1,right / a,2,2, / b,5,3,left"),
        (STEPS, "a,0,0,1.0 / a,10,1,1.0 /  / , ,, / a,20,2, / b,0, 3 ,0.0"),
        (STEPS + ",next_state", "b,0,3,0, / a,1,1,1,2 / a,0,0,1,1"),
        (STEPS + ",next_state", "a,0,0,1,1 / a,1,1,1,2 / a,2,2,, / b,0,3,0,"),
    ],
)
def test_every_way_to_write_a_final_state_gives_the_same_episodes(csv, lines):
    path = csv(*lines)
    for source in (path, pd.read_csv(path, skipinitialspace=True)):
        demos = read_demonstrations(source, CORRIDOR)
        assert as_lists(demos) == [([0, 1, 2], [1, 1]), ([3], [0])]


def test_with_no_action_column_only_states_were_seen(csv):
    path = csv("episode,step,state,next_state", "0,0,0,1 / 0,1,1,2")
    assert as_lists(read_demonstrations(path, CORRIDOR)) == [([0, 1, 2], None)]


def test_ids_and_agents_follow_their_episodes(csv):
    path = csv(STEPS + ",agent", "10,0,0,1,007 / 9,0,1,1,7 / 10,1,1,1,007")
    demos = read_demonstrations(path, CORRIDOR)
    assert (demos.ids.tolist(), demos.agents.tolist()) == ([9, 10], ["7", "007"])
    assert read_demonstrations(path, CORRIDOR, columns={"agent": None}).agents is None


def test_an_even_stride_is_a_gap_only_under_a_horizon(csv):
    path = csv(STEPS, "a,1,0,1 / a,3,1,1")
    assert read_demonstrations(path, CORRIDOR).n_decisions == 2
    with pytest.raises(ValueError, match="row 3: episode a jumps from step 1 to step 3"):
        read_demonstrations(path, CORRIDOR.replace(horizon=5))


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        (STEPS, "a,0,0,1 /  / a,1,4,1", r"table\.csv, row 4: state 4 is out of range.*Correct"),
        (STEPS, "a,0,0,1 / a,1,-1,1", "row 3: state -1 is out of range"),
        (STEPS, "a,0,3,1 / a,1,4,1", "row 3: state 4 is out of range.*1-based"),
        (STEPS, "a,0,0,2", "row 2: action 2 is out of range.*1-based"),
        (STEPS, "a,0,1000000000000,1", "row 2: state 1000000000000 is out of range"),
        (STEPS, "a,0,home,1", "row 2: state 'home' is not an id.*`states=`"),
        (STEPS, "a,0,0,rihgt", "row 2: action 'rihgt'.*Did you mean 'right'"),
        (STEPS, "a,0,0,NA", "row 2: action 'NA' is not among"),
        (STEPS, "a,1,0,1 / b,1,0,1 / a,1,1,1", "row 4: episode a has step 1 twice.*row 2"),
        (STEPS, "1,0,0,1 / 1,1,1,1 / #REF!,2,2,1", "row 4: episode is '#REF!', but most"),
        (STEPS, "a,first,0,1", "row 2: step is 'first'"),
        (STEPS, "a,0,0,1 / ,1,1,1", "row 3: episode is blank"),
        (STEPS, "a,0, ,1", "row 2: state is blank"),
        (STEPS, "a,2,1,1 / a,1,0,", "row 3: in episode a, the action is missing"),
        (STEPS, "a,2,3,1 / a,1,0,1", "row 3: in episode a, action 'right' cannot lead"),
        (STEPS + ",next_state", "a,0,0,1,1 / b,0,0,1,3", "row 3: in episode b, .*cannot lead"),
        (STEPS + ",next_state", "a,0,0,1,2 / a,1,1,1,2", "row 2: next_state is 2.*row 3.*state 1"),
        (STEPS + ",agent", "a,0,0,1,x / a,1,1,1,y", "row 3: agent is y.*began with agent x"),
        ("episode,state,action", "a,0,1", "no column 'step'.*columns={'step'"),
        ("episode,step,state,Action,actions", "a,0,0,1,1", "two columns called 'action'"),
        (STEPS + ",state", "a,0,0,1,2", "two columns called 'state'"),
        ("", "", "cannot be read as a table|no column"),
    ],
)
def test_a_bad_table_of_steps_is_refused_with_its_row_and_value(csv, header, rows, message):
    with pytest.raises(ValueError, match=message):
        read_demonstrations(csv(header, rows), CORRIDOR)


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"bus": "episode"}, "keys are among"), ({"action": "choice"}, "no column 'choice'")],
)
def test_a_column_mapping_that_does_not_fit_is_refused(csv, columns, message):
    with pytest.raises(ValueError, match=message):
        read_demonstrations(csv(STEPS, "a,0,0,1"), CORRIDOR, columns=columns)


def test_a_dataframe_is_blamed_by_its_index_and_left_unchanged():
    frame = pd.DataFrame({"episode": 0, "step": [1, 0], "state": [9, 0]}, index=[70, 80])
    before = frame.copy()
    with pytest.raises(ValueError, match="DataFrame, index 70: state 9"):
        read_demonstrations(frame, CORRIDOR)
    pd.testing.assert_frame_equal(frame, before)


def test_a_file_that_is_not_utf8_is_refused_by_name(tmp_path):
    path = tmp_path / "old.csv"
    path.write_text(f"{STEPS}\né,0,0,1\n", encoding="cp1252")
    with pytest.raises(ValueError, match=r"old\.csv cannot be read.*UTF-8"):
        read_demonstrations(path, CORRIDOR)


@pytest.mark.parametrize(
    ("name", "n_states", "n_episodes", "n_decisions"),
    [("labyrinth", 127, 238, 119_000), ("careers", 7008, 1373, 12_359)],
)
def test_real_tables_are_read_whole(data, name, n_states, n_episodes, n_decisions):
    terminal = pd.read_csv(data / name / "states.csv").get("terminal")
    mdp = read_mdp(
        data / name / "transitions.csv", discount=0.9, terminal=terminal, missing="unavailable"
    )
    demos = read_demonstrations(data / name / "demos.csv", mdp)
    assert (mdp.n_states, len(demos), demos.n_decisions) == (n_states, n_episodes, n_decisions)
    tidy = pd.read_csv(data / name / "demos.csv")
    np.testing.assert_array_equal(demos.states[demos.actions >= 0], tidy.state)
    np.testing.assert_array_equal(demos.states[demos.step_of_row > 0], tidy.next_state)


def test_the_bus_table_is_read_through_a_column_mapping(data, mirror):
    demos = read_demonstrations(
        data / "bus_engines/groups1to4.csv",
        bus_engines((1, 2, 3, 4)).mdp,
        columns={"episode": "bus", "step": "month"},
    )
    assert (len(demos), demos.n_decisions) == (104, 8260)
