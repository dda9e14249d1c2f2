"""Tables as people save them, and the other things that tables hold."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from problems import as_lists, point

import bayesirl as birl

NAMES = ["café", "NA", "007"]
MOVES = pd.DataFrame(
    [(a, "go", b, p) for a in NAMES for b, p in zip(NAMES, (0.125, 0.25, 0.625), strict=True)],
    columns=["state", "action", "next_state", "probability"],
)
STEPS = pd.DataFrame(
    {"episode": [2, 2, 10, 10], "step": [1, 2, 1, 2], "state": [0, 1, 3, 2], "action": [1, 1, 0, 0]}
)
CORRIDOR = birl.worlds.chain(4, discount=0.9)


def with_title(frame, path, **how):
    text = frame.to_csv(index=False, **how).replace("\n", "\n\n", 2)
    path.write_text(f'Study of "states", 2024\n\n{text}', encoding="utf-8-sig", newline="\r\n")


def in_workbook(frame, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["this study"]}).to_excel(book, sheet_name="Notes")
        frame.to_excel(book, sheet_name="Data", startrow=3, startcol=1, index=False)


def floats(frame):
    return frame.astype(dict.fromkeys(frame.select_dtypes("integer"), float))


WRITERS = {
    "plain.csv": lambda f, p: f.to_csv(p),
    "tabs.tsv": lambda f, p: f.to_csv(p, sep="\t", index=False),
    "semicolons.csv": lambda f, p: floats(f).to_csv(p, sep=";", decimal=",", index=False),
    "points.csv": lambda f, p: floats(f).to_csv(p, sep=";", index=False),
    "quoted.csv": lambda f, p: f.to_csv(p, decimal=",", index=False),
    "headers.csv": lambda f, p: f.rename(
        columns=lambda c: f" {c.replace('_', ' ').title()} "
    ).to_csv(p),
    "title.csv": with_title,
    "title_and_tabs.txt": lambda f, p: with_title(f, p, sep="\t"),
    "book.xlsx": in_workbook,
    "table.parquet": lambda f, p: f.set_index(f.columns[0]).to_parquet(p),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_table_reads_the_same_however_it_was_saved(name, tmp_path):
    WRITERS[name](MOVES.sample(frac=1, random_state=0), path := tmp_path / name)
    mdp = birl.read_mdp(path, discount=0.9)
    assert mdp.states == ("007", "NA", "café")
    assert mdp.to_dense()[:, 0].tolist() == [[0.625, 0.25, 0.125]] * 3
    WRITERS[name](STEPS.iloc[::-1], path)
    demos = birl.read_demonstrations(path, CORRIDOR)
    assert (as_lists(demos), demos.ids.tolist()) == ([([0, 1], [1, 1]), ([3, 2], [0, 0])], [2, 10])


@pytest.mark.parametrize(
    ("name", "row"), [("title.csv", 9), ("book.xlsx", 8), ("table.parquet", 4)]
)
def test_an_error_names_the_row_that_the_user_sees(name, row, tmp_path):
    WRITERS[name](STEPS.assign(state=[0, 1, 3, 7]), path := tmp_path / name)
    with pytest.raises(ValueError, match=f"row {row}: state 7 is out of range"):
        birl.read_demonstrations(path, CORRIDOR)


@pytest.mark.parametrize(("delimiter", "cell", "mark"), [(";", "1.250", "."), ("\t", "1,250", ",")])
def test_a_number_that_may_be_thousands_is_refused_until_told(delimiter, cell, mark, tmp_path):
    (path := tmp_path / "f.csv").write_text(
        f"state;size\n0;1\n1;{cell}\n2;2\n3;3".replace(";", delimiter)
    )
    with pytest.raises(ValueError, match=f"row 3: size is '{cell}', which may be"):
        birl.read_features(path, CORRIDOR)
    assert birl.read_features(birl.File(path, decimal=mark), CORRIDOR)[1].item() == 1.25


def test_what_a_file_cannot_say_can_be_given(tmp_path):
    MOVES.to_csv(old := tmp_path / "old.csv", encoding="cp1252")
    assert "café" in birl.read_mdp(birl.File(old, encoding="cp1252"), discount=0.9).states
    with pd.ExcelWriter(book := tmp_path / "two.xlsx") as writer:
        STEPS.to_excel(writer, sheet_name="all")
        STEPS[:2].to_excel(writer, sheet_name="pilot")
    with pytest.raises(ValueError, match=r"sheets \['all', 'pilot'\] all have"):
        birl.read_demonstrations(book, CORRIDOR)
    assert len(birl.read_demonstrations(birl.File(book, sheet="pilot"), CORRIDOR)) == 1


@given(
    st.integers(0, 99),
    st.sampled_from(["plain.csv", "semicolons.csv", "book.xlsx", "table.parquet"]),
    st.booleans(),
)
def test_features_read_back(tmp_path_factory, seed, name, by_pair):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(4, 2, 2) if by_pair else (4, 2)) * 10.0 ** rng.integers(-6, 6)
    keys = pd.MultiIndex.from_product(
        [range(4), ["left", "right"]][: 1 + by_pair], names=["state", "action"][: 1 + by_pair]
    )
    frame = pd.DataFrame(values.reshape(-1, 2), keys, ["mud", "gold, $"]).reset_index()
    WRITERS[name](
        frame.sample(frac=1, random_state=seed), path := tmp_path_factory.mktemp("f") / name
    )
    reward = birl.LinearReward(birl.read_features(path, CORRIDOR), dist.Normal())
    assert_allclose(reward.features, values, rtol=1e-9)
    assert reward.names == ("mud", "gold, $")


def test_features_by_action_are_a_multinomial_logits():
    frame = pd.DataFrame({"state": range(4), "age": [1, 2, 3, 6], "town": list("abcd")})
    found = birl.read_features(frame, CORRIDOR, use=["Age"], by_action=True)
    assert found["feature"].values.tolist() == ["right", "right × age"]
    assert found[3].values.tolist() == [[0, 0], [1, 3]]
    for rows, message in (
        (frame[:3], "no row for state 3"),
        (frame.iloc[[0, 1, 2, 3, 1]], "also at index 1"),
        (frame, "town is 'a'"),
    ):
        with pytest.raises(ValueError, match=message):
            birl.read_features(rows, CORRIDOR)


def test_a_table_of_states_gives_ends_starts_and_a_map():
    frame = pd.DataFrame(
        {
            "State": [2, 0, 1],
            "terminal": ["TRUE", "false", "0"],
            "row": [5, 1, 1],
            "column": [0, 0, 1],
        }
    )
    found = birl.read_states(frame.assign(initial_probability=[0, 0.75, 0.25]))
    assert (found["states"], found["grid"].tolist()) == (range(3), [[0, 1], [2, -1]])
    assert (found["terminal"].tolist(), found["initial"].tolist()) == ([0, 0, 1], [0.75, 0.25, 0])


def test_ranks_and_preferences_name_episodes_by_id_and_never_by_position():
    demos = birl.Demonstrations([([0], None), ([1], None), ([2], None)], ids=[2, 0, 1])
    ranks = pd.DataFrame(
        {"episode": [0, 1, 2, 0, 2], "rank": [1, 2, None, 2, 1], "ranker": list("aaabb")}
    )
    assert birl.read_ranks(ranks, demos) == {"a": {1: 1, 2: 2}, "b": {0: 1, 1: 2}}
    pairs = pd.DataFrame(
        {"first": [0, 1, 2], "second": [1, 2, 0], "outcome": ["Second", "tie", 1.0]}
    )
    found = birl.read_preferences(pairs, demos)
    assert [own.tolist() for own in found] == [[[1, 2], [2, 0], [0, 1]], [0, 0.5, 1]]
    assert birl.read_preferences(pd.DataFrame({"loser": [0], "winner": [2]}), demos)[
        0
    ].tolist() == [[0, 1]]
    for reader, frame, message in (
        (birl.read_ranks, ranks.drop(columns="ranker"), "index 3: this episode is also at index 0"),
        (birl.read_ranks, ranks.assign(episode=9), "episode '9' is not among"),
        (birl.read_preferences, pairs.rename(columns={"outcome": "winner"}), "needs either"),
        (birl.read_preferences, pairs.assign(outcome=2), "outcome is '2'"),
    ):
        with pytest.raises(ValueError, match=message):
            reader(frame, demos)


def table_of(demos, states, actions):
    named = [None if a < 0 else actions[a] for a in demos.actions]
    columns = {"episode": demos.episode_of_row, "step": demos.step_of_row, "action": named}
    return pd.DataFrame(columns | {"state": np.array(states)[demos.states]})


WORLD = birl.worlds.chain(4, discount=0.9, slip=0.3)
WALKS = birl.simulate(WORLD, [0, -1, 0, 1], birl.SoftOptimal(), episodes=30, steps=12, seed=0)


@given(st.permutations(["NA", "é", "$x$", "10"]), st.permutations(["=a", "b"]))
def test_relabelling_changes_nothing_but_the_labels(states, actions):
    def mode(states, actions):
        frame = table_of(WALKS, states, actions).sample(frac=1, random_state=0)
        mdp = birl.estimate_mdp(frame, discount=0.9)
        choices = birl.Choices(birl.read_demonstrations(frame, mdp), birl.SoftOptimal())
        idata = birl.fit(birl.Model(mdp, birl.StateReward(dist.Normal()), choices), "map")
        return idata["posterior"]["reward"].sel(state=list(states)).values

    assert_allclose(mode(states, actions), mode(range(4), range(2)), atol=1e-6)


def test_estimated_dynamics_are_the_counts_and_say_what_they_assume():
    demos = birl.Demonstrations([([0, 1, 0, 0, 1, 2], [0, 1, 0, 0, 0]), ([1], [0])])
    seen = {(0, 0): [1 / 3, 2 / 3, 0], (1, 1): [1, 0, 0], (1, 0): [0, 0, 1]}
    expected = {
        "stay": {(0, 1): [1, 0, 0], (2, 0): [0, 0, 1], (2, 1): [0, 0, 1]},
        "typical": {(0, 1): [1, 0, 0], (2, 0): [0.25, 0.5, 0.25], (2, 1): [1, 0, 0]},
        "unavailable": {(0, 1): [0, 0, 0], (2, 0): [0, 0, 1], (2, 1): [0, 0, 1]},
    }
    for unseen, assumed in expected.items():
        mdp = birl.estimate_mdp(demos, discount=0.9, unseen=unseen)
        for pair, row in (seen | assumed).items():
            assert_allclose(mdp.to_dense()[pair], row)
    assert_array_equal(mdp.initial, [0.5, 0.5, 0])
    idata = birl.fit(birl.methods.birl(mdp.replace(discount=0.5), demos), "map")
    assert any(
        "3 of 6 state-action pairs" in n and "impossible" in n for n in birl.summary(idata).notes
    )
    assert np.isfinite(point(idata)).all()


def test_a_slip_in_a_name_does_not_become_a_new_one():
    with pytest.raises(ValueError, match="index 2: action 'Go' looks like 'go'"):
        birl.estimate_mdp(STEPS.assign(action=["go", "go", "Go", "stay"]), discount=0.9)
    with pytest.raises(ValueError, match=r"agent 'ann\.' looks like 'ann'"):
        birl.read_demonstrations(STEPS.assign(agent=["ann", "ann", "ann.", "ann."]), CORRIDOR)


def test_a_stray_id_allocates_nothing():
    stray = birl.Demonstrations([([0, 10**12], [0]), ([0, 0], [0])])
    assert birl.estimate_mdp(STEPS.assign(state=[0, 1, 10**12, 2]), discount=0.9).n_states == 4
    for attempt in (
        lambda: birl.estimate_mdp(stray, discount=0.9),
        lambda: birl.RWSDMatch(stray, [1, 2]),
        lambda: birl.Model(None, birl.StateReward(dist.Normal(), states=10**12)),
        lambda: birl.read_mdp(MOVES, discount=0.9, states=range(10**12)),
        lambda: birl.Bins([0] * 6, [1] * 6, 100),
    ):
        with pytest.raises(ValueError, match=r"1,000,000,000,00"):
            attempt()
