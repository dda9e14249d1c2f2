import shutil

import numpy as np
import pandas as pd
import pytest

from bayesirl.datasets import bus_engines, labyrinth


@pytest.mark.parametrize(("groups", "file"), [((4,), "group4"), ((1, 2, 3, 4), "groups1to4")])
def test_the_bus_records_match_their_tidy_form(mirror, data, groups, file):
    buses = bus_engines(groups)
    tidy = pd.read_csv(data / "bus_engines" / f"{file}.csv").query("month > 0")
    np.testing.assert_array_equal(buses.demos.states, tidy.state)
    np.testing.assert_array_equal(buses.demos.actions, tidy.action)
    np.testing.assert_array_equal(buses.demos.ids[buses.demos.episode_of_row], tidy.bus)
    chances = tidy.increment.value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(buses.mdp.to_dense()[10, 0, 10:13], chances)
    buses.demos.check(buses.mdp)


def test_the_bus_model_is_rusts(mirror):
    buses = bus_engines()
    transitions = buses.mdp.to_dense()
    assert (buses.demos.n_decisions, buses.demos.actions.sum()) == (4292, 33)
    np.testing.assert_allclose(transitions[:, 1, :3] * 4292, [[1682, 2555, 55]] * 90)
    np.testing.assert_allclose(transitions[88, 0, 88:] * 4292, [1682, 2555 + 55])
    np.testing.assert_allclose((buses.features @ [10, 2])[50], [-0.001 * 2 * 50, -10])
    assert (buses.feature_names, buses.mdp.discount) == (("RC", "theta"), 0.9999)
    assert "Rust" in buses.citation


@pytest.mark.parametrize("group", [1, 2, 3])
def test_each_bus_group_is_possible_in_its_own_world(mirror, group):
    buses = bus_engines(group, discount=0)
    buses.demos.check(buses.mdp)


@pytest.mark.parametrize("groups", [(), (5,), (4, 4), "4"])
def test_unknown_bus_groups_are_refused_before_any_download(mirror, groups):
    with pytest.raises(ValueError, match="1, 2, 3 and 4, each once"):
        bus_engines(groups)
    assert not mirror.requests


def test_the_labyrinth_matches_its_tidy_form(mirror, data):
    maze = labyrinth()
    steps, moves, split, states = (
        pd.read_csv(data / "labyrinth" / f"{name}.csv")
        for name in ("demos", "transitions", "split", "states")
    )
    np.testing.assert_array_equal(maze.demos.states, steps.state)
    np.testing.assert_array_equal(maze.demos.actions, steps.action)
    real = moves.query("state != next_state or (state == 0 and action == 3)")
    np.testing.assert_array_equal(np.argwhere(maze.mdp.to_dense()), real.iloc[:, :3])
    np.testing.assert_array_equal(maze.train.ids, split.episode[split.split == "train"])
    np.testing.assert_array_equal(maze.test.ids, split.episode[split.split == "test"])
    assert states.state[states.is_water == 1].tolist() == [maze.water]
    uniform = -np.log(maze.mdp.available.sum(axis=1))[maze.test.states].mean()
    assert uniform == pytest.approx(-0.920454, abs=1e-6)
    maze.demos.check(maze.mdp)


def test_a_file_is_downloaded_once(mirror):
    bus_engines()
    bus_engines()
    assert mirror.requests == ["/bus_engines/raw/a530875.asc"]


def test_a_failed_download_is_tried_again(mirror, data, tmp_path, monkeypatch):
    mirror.folder = tmp_path
    monkeypatch.setattr("pooch.core.time.sleep", lambda _: setattr(mirror, "folder", data))
    assert len(bus_engines().demos) == 37
    assert len(mirror.requests) == 2


def test_a_damaged_cache_is_downloaded_again(mirror):
    bus_engines()
    (mirror.cache / "bus_engines/raw/a530875.asc").write_text("1\n")
    assert bus_engines().demos.n_decisions == 4292
    assert len(mirror.requests) == 2


def test_a_download_with_the_wrong_checksum_is_refused_and_not_kept(mirror, tmp_path):
    mirror.folder = tmp_path
    (tmp_path / "bus_engines/raw").mkdir(parents=True)
    (tmp_path / "bus_engines/raw/a530875.asc").write_text("1\n")
    with pytest.raises(OSError, match=r"a530875\.asc.*SHA256"):
        bus_engines()
    assert not list(mirror.cache.rglob("*.asc"))


def test_a_failed_download_says_where_to_put_the_file(mirror, data, tmp_path):
    mirror.folder = tmp_path
    with pytest.raises(OSError, match=r"(?s)404.*raw\.githubusercontent\.com") as failure:
        bus_engines()
    folder = mirror.cache / "bus_engines/raw"
    assert f"put it in {folder}" in str(failure.value)
    shutil.copy(data / "bus_engines/raw/a530875.asc", folder)
    assert len(bus_engines().demos) == 37
