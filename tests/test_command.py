"""From files to a report, and that nothing is lost on the way."""

import csv
import subprocess
import sys
import time
from html.parser import HTMLParser

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from problems import ROOT, point, tiny

import bayesirl as birl
from bayesirl.cli import main
from bayesirl.inference.workers import Crew

pytestmark = pytest.mark.filterwarnings("ignore::bayesirl.ConvergenceWarning")  # short runs

STATES = ["<script>alert(1)</script>", r"$\frac$", "=1+1", "NA"]
MDP = birl.worlds.chain(4, discount=0.8, slip=0.2).replace(states=STATES, actions=["$_$", "<b>"])
DEMOS = birl.simulate(MDP, [0, -1, 0, 1], birl.SoftOptimal(), episodes=20, steps=8, seed=0)
FIT = [
    "fit",
    "steps.csv",
    "--transitions",
    "moves.csv",
    "--states",
    "states.csv",
    "--discount",
    "0.8",
    "--quiet",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    states, actions = np.array(STATES), np.array([*MDP.actions, ""])
    s, a, t = np.nonzero(MDP.to_dense())
    tables = {
        "steps": {
            "episode": DEMOS.episode_of_row,
            "step": DEMOS.step_of_row,
            "state": states[DEMOS.states],
            "action": actions[DEMOS.actions],
        },
        "moves": {
            "state": states[s],
            "action": actions[a],
            "next_state": states[t],
            "probability": MDP.to_dense()[s, a, t],
        },
        "states": {"state": states},
        "features": {"state": states, "-mud": [0, 1, 0, 0], "gold": [0, 0, 0, 1]},
        "ranks": {"run": [3, 1, 2], "rank": [1, 2, 3]},
        "pairs": {"winner": [4], "loser": [5]},
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)
    return tmp_path / "bayesirl-fit"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text


def test_files_become_a_report_in_which_labels_stay_text(folder, capsys):
    assert main(FIT) == 0
    assert sorted(path.name for path in folder.iterdir()) == [
        "posterior.nc",
        "report.html",
        "summary.csv",
    ]
    page, idata = Page(folder / "report.html"), birl.load(folder / "posterior.nc")
    assert not {"script", "b"} & set(page.tags)
    assert [link[:22] for link in page.links] == ["data:image/png;base64,"] * 5
    for words in (
        "The fit converged",
        f"reward[{STATES[0]}]",
        "160 decisions in 20 episodes",
        "constant shift",
    ):
        assert words in page.text
    assert "Not shown" not in page.text
    table = pd.read_csv(folder / "summary.csv", index_col=0)
    assert_allclose(table["mean"], idata["posterior"]["reward"].mean(("chain", "draw")))
    assert capsys.readouterr().err == ""

    (folder / "report.html").unlink()
    assert main(["report", str(folder / "posterior.nc")]) == 0
    assert Page(folder / "report.html").text == page.text
    before = (folder / "posterior.nc").read_bytes()
    for again in (FIT, ["report", str(folder / "posterior.nc"), "-o", "steps.csv"]):
        assert main(again) == 2
        assert "--force" in capsys.readouterr().err
    assert (folder / "posterior.nc").read_bytes() == before
    assert main([*FIT, "--force", "--draws", "20"]) == 3
    assert "Do not rely" in Page(folder / "report.html").text


def test_every_option_reaches_the_model(folder):
    more = (
        "--features features.csv --ranks ranks.csv --preferences pairs.csv --columns "
        "ranks.episode=run --method map --horizon 8"
    )
    assert (
        main([*FIT, *more.split(), "--agent", "Boltzmann(2)", "--prior", "normal(-0.5, scale=2)"])
        == 0
    )
    evidence = (
        birl.Choices(DEMOS, birl.Boltzmann(2)),
        birl.Ranking(DEMOS, {3: 1, 1: 2, 2: 3}),
        birl.Preferences(DEMOS, [(4, 5)]),
    )
    model = birl.Model(
        MDP.replace(horizon=8),
        birl.LinearReward(np.eye(4)[:, [1, 3]], dist.Normal(-0.5, 2)),
        *evidence,
    )
    assert_allclose(
        point(birl.load(folder / "posterior.nc")), point(birl.fit(model, "map")), atol=1e-5
    )


def test_a_script_is_a_model_and_its_names_are_no_formulas(folder, tmp_path):
    (tmp_path / "own.py").write_text(
        "import numpyro, numpyro.distributions as dist\n"
        "def build(name):\n    return lambda: numpyro.sample(name, dist.Normal(3, 1))\n"
    )
    assert main(["fit", "own.py", "=HYPERLINK(1)", "--method", "map"]) == 0
    with (folder / "summary.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file))[1][:2] == ["'=HYPERLINK(1)", "3.0"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--prior", "__import__('os').mkdir('ran')"], "is not one of normal"),
        (["--prior", "normal(0, open('ran', 'w'))"], "is not a number"),
        (["--prior", "normal(0, -1)"], "invalid scale"),
        (["--prior", "normal 0 1"], "write it as"),
        (["--prior", "flat"], "no posterior"),
        (["--agent", "boltzmann"], "rationality"),
        (["--agent", "none"], "no evidence"),
        (["--discount", "2"], "discount must lie in"),
        (["--features", "absent.csv"], "no file absent.csv"),
        (["--columns", "step=day"], "no column 'day'"),
        (["--unseen", "stay"], "no effect"),
        (["--method", "map", "--draws", "9"], "no setting 'draws'"),
        (["--output", "steps.csv/inside"], "cannot write"),
    ],
)
def test_bad_input_is_one_line_and_exit_code_2(more, message, capsys, tmp_path):
    assert main([*FIT, *more]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not [*tmp_path.glob("ran"), *tmp_path.glob("*/*")]


def test_a_failed_write_leaves_the_old_result(tmp_path, monkeypatch):
    idata, path = birl.fit(tiny(), "map"), tmp_path / "out" / "a.nc"
    path.parent.mkdir()
    birl.save(idata, path)
    with pytest.raises(FileExistsError):
        birl.save(idata, path)

    def half(self, draft, **_):
        draft.write_text("half")
        raise OSError("the disk is full")

    monkeypatch.setattr(xr.DataTree, "to_netcdf", half)
    with pytest.raises(OSError, match="full"):
        birl.save(idata, path, overwrite=True)
    assert list(path.parent.iterdir()) == [path]
    assert birl.load(path).identical(idata)


def test_a_result_of_format_1_opens_whole_and_a_newer_one_is_refused(tmp_path, capsys):
    idata = birl.load(ROOT / "tests/data/format_1.nc")
    assert list(birl.summary(idata).index) == ["weights[mud]", "weights[gold]"]
    rebuilt = birl.log_likelihood(idata)
    for name in ("choices", "ranking"):
        assert_allclose(rebuilt[name], idata["log_likelihood"][name])
    birl.write_report(idata, tmp_path / "old.html")
    assert "Not shown" not in Page(tmp_path / "old.html").text
    idata.attrs["bayesirl_format"] = 99
    idata.to_netcdf("new.nc")
    assert [main(["report", name]) for name in ("new.nc", "steps.csv")] == [2, 2]
    newer, other = capsys.readouterr().err.splitlines()
    assert "Upgrade bayesirl" in newer
    assert "not a whole result" in other


def test_a_killed_command_resumes_to_the_same_draws(folder, tmp_path):
    command = [*FIT, "--draws", "6000"]
    process = subprocess.Popen([sys.executable, "-m", "bayesirl", *command])
    while not (folder / "checkpoint").exists() or (folder / "checkpoint").stat().st_size < 200_000:
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert not (folder / "posterior.nc").exists()
    assert main([*command, "--seed", "1"]) == 2  # another fit must not take it over
    assert main(command) == 0
    unbroken = birl.fit(
        birl.Model(
            MDP, birl.StateReward(dist.Normal(0.0, 1.0)), birl.Choices(DEMOS, birl.SoftOptimal())
        ),
        draws=6000,
    )
    assert_allclose(
        birl.load(folder / "posterior.nc")["posterior"]["reward"],
        unbroken["posterior"]["reward"],
        atol=0,
        rtol=0,
    )


WIDER = birl.worlds.chain(6, discount=0.8, slip=0.2)
SHORT = birl.Choices(
    birl.simulate(WIDER, np.arange(6), birl.Boltzmann(1), episodes=4, steps=4, seed=0),
    birl.Boltzmann(1),
)


@pytest.mark.parametrize(
    ("reward", "method"),
    [
        (birl.StateReward(dist.Normal()), "auto"),
        (birl.StateReward(dist.Normal()), "policywalk"),
        (birl.Mixture(birl.StateReward(dist.Normal()), 2), "auto"),
        (birl.Subgoals(), "auto"),
    ],
)
def test_every_sampler_resumes_from_a_torn_checkpoint(reward, method, tmp_path, monkeypatch):
    model, path = birl.Model(WIDER, reward, SHORT), tmp_path / "checkpoint"
    settings = {"chains": 2, "warmup": 40, "draws": 20, "checkpoint": path}
    unbroken, whole = birl.fit(model, method, **settings)["posterior"], path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    advance, firsts = Crew.advance, []
    monkeypatch.setattr(
        Crew, "advance", lambda *args: firsts.append(args[3][0].first) or advance(*args)
    )
    for name, draws in birl.fit(model, method, **settings)["posterior"].data_vars.items():
        assert_array_equal(draws, unbroken[name])
    assert firsts[0] > 0
