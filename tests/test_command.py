"""From files to a report, and that nothing is lost on the way."""

import csv
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import visit_matrix
from problems import ROOT, point, run_python, tiny
from scipy import optimize, special

import bayesirl as birl
from bayesirl.cli import main
from bayesirl.cli.folder import own_folder
from bayesirl.inference.backend import UnsuitableError
from bayesirl.inference.convergence import Worst
from bayesirl.inference.mcmc.independence import Independence
from bayesirl.inference.mcmc.nuts import Nuts
from bayesirl.inference.mcmc.value_hmc import ValueHmc
from bayesirl.inference.mcmc.workers import Workers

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
        (["--features", "absent.csv"], "no file absent.csv"),
        (["--columns", "step=day"], "no column 'day'"),
        (["--unseen", "stay"], "no effect"),
        (["--method", "map", "--draws", "9"], "no setting 'draws'"),
        (["--agent", "none", "--ranks", "ranks.csv"], "no column 'episode'"),
        (["--columns", "step=step", "--columns", "step=state"], "step twice"),
        (["--output", "steps.csv/inside"], "cannot write"),
    ],
)
def test_bad_input_is_one_line_and_exit_code_2(more, message, capsys, tmp_path):
    assert main([*FIT, *more]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not [*tmp_path.glob("ran"), *tmp_path.glob("*/*")]


def test_an_option_is_not_dropped_for_a_later_one_or_for_being_blank(capsys):
    for more, message in ((["--discount", "0.5"], "given twice"), (["--ranks", ""], "is blank")):
        with pytest.raises(SystemExit, match="2"):
            main([*FIT, *more])
        assert message in capsys.readouterr().err
    assert main(["fit", "steps.csv", "--discount", "2"]) == 2
    assert "discount must lie in" in capsys.readouterr().err


@pytest.mark.parametrize("discount", [None, 0.5])
def test_without_an_agent_the_discount_is_that_of_the_returns(folder, discount):
    options = "steps.csv --states states.csv --preferences pairs.csv --agent none --method map"
    assert main(["fit", *options.split(), *["--discount", str(discount)] * bool(discount)]) == 0
    gap = np.subtract(*visit_matrix(DEMOS[[4, 5]], 4, discount or 1.0))
    scale = optimize.brentq(lambda s: s - special.expit(-s * gap @ gap), 0, 1)
    assert_allclose(point(birl.load(folder / "posterior.nc")), scale * gap, atol=1e-4)


def test_a_folder_is_one_runs_at_a_time(folder, capsys):
    with own_folder(folder):
        assert [main(FIT), main(["demo", "--output", str(folder)])] == [2, 2]
    assert capsys.readouterr().err.count("Another run is writing to") == 2
    assert not [*folder.iterdir()]


def test_no_command_replaces_a_file_that_is_not_its_own(folder, capsys):
    folder.mkdir()
    plt.imsave(folder / "reward.png", np.eye(2))
    for name, rationality in (("one", 1), ("two", 2)):
        birl.save(birl.fit(tiny(agent=birl.Boltzmann(rationality)), "map"), folder / f"{name}.nc")
    assert [main(["report", str(folder / "one.nc")]) for _ in range(2)] == [0, 0]
    (folder / "summary.csv").write_bytes(Path("steps.csv").read_bytes())
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for command, message in (
        (["demo", "--output", str(folder)], "reward.png is not the demo's"),
        (["report", str(folder / "two.nc")], "not a report of this result"),
        (["fit", str(folder / "summary.csv"), "--discount", "0.8", "--force"], "one of the inputs"),
    ):
        assert main(command) == 2
        assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def stop_at(monkeypatch, transition):
    """Press Ctrl-C once, when the chains reach this transition. Return where each segment began."""
    advance, firsts = Workers.advance, []

    def stopping(workers, states, tuning, segments):
        firsts.append(segments[0].first)
        if transition <= firsts[-1] and all(first < transition for first in firsts[:-1]):
            raise KeyboardInterrupt
        return advance(workers, states, tuning, segments)

    monkeypatch.setattr(Workers, "advance", stopping)
    return firsts


def test_only_a_fits_own_interrupted_draws_are_replaced(folder, monkeypatch):
    folder.mkdir()
    birl.save(other := birl.fit(tiny(), "map"), folder / "interrupted.nc")
    stop_at(monkeypatch, 500)
    assert main(FIT) == 130
    assert "interrupted" in birl.load(folder / "interrupted-2.nc").attrs
    assert main(FIT) == 0
    assert [path.name for path in folder.glob("inter*")] == ["interrupted.nc"]
    assert birl.load(folder / "interrupted.nc").identical(other)


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's resource limits")
def test_a_full_disk_raises_and_does_not_crash(tmp_path):
    run_python(f"""
        import gc, resource, pytest
        import bayesirl as birl
        idata = birl.load("data/format_1.nc")
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        with pytest.raises(OSError, match="too large"):
            birl.save(idata, {str(tmp_path / "a.nc")!r})
        gc.collect()
    """)
    assert not [*tmp_path.glob("*a.nc*")]


def test_a_result_with_any_seed_can_be_saved():
    birl.save(birl.fit(tiny(), "map", seed=2**100), "a.nc")
    assert int(birl.load("a.nc").attrs["seed"]) == 2**100


def test_a_failed_write_leaves_the_old_result(tmp_path, monkeypatch):
    idata, path = birl.fit(tiny(), "map"), tmp_path / "out" / "a.nc"
    path.parent.mkdir()
    birl.save(idata, path)
    with pytest.raises(FileExistsError):
        birl.save(idata, path)

    def half(draft, data):
        draft.write_text("half")
        raise OSError("the disk is full")

    monkeypatch.setattr(Path, "write_bytes", half)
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
        (birl.StateReward(dist.Normal(0, 0.3)), "independence"),
        (birl.StateReward(dist.Normal()), "surrogate_nuts"),
        (birl.StateReward(dist.Normal(0, 0.3)), "quadratic_nuts"),
        (birl.StateReward(birl.priors.Horseshoe()), "sparse_gibbs"),
        (birl.Mixture(birl.StateReward(dist.Normal()), 2), "auto"),
        (birl.Subgoals(), "auto"),
    ],
)
def test_every_sampler_resumes_from_wherever_it_stopped(reward, method, tmp_path, monkeypatch):
    model, path = birl.Model(WIDER, reward, SHORT), tmp_path / "checkpoint"
    settings = {"chains": 2, "warmup": 40, "draws": 20}
    unbroken = birl.fit(model, method, **settings)["posterior"]

    def check_resumed():
        resumed = birl.fit(model, method, checkpoint=path, **settings)["posterior"]
        for name, draws in resumed.data_vars.items():
            assert_array_equal(draws, unbroken[name])

    for transition in (15, 40):
        path.unlink(missing_ok=True)
        with monkeypatch.context() as patch:
            firsts = stop_at(patch, transition)
            with pytest.raises(KeyboardInterrupt):
                birl.fit(model, method, checkpoint=path, **settings)
            stopped = len(firsts)
            check_resumed()
        assert firsts[stopped] == firsts[stopped - 1] >= transition
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    check_resumed()


def test_a_checkpoint_holds_the_kept_draws_even_if_the_run_doubles_or_changes_sampler(
    tmp_path, monkeypatch
):
    def unsuitable(self, states, tuning, history, *, last):
        raise UnsuitableError

    monkeypatch.setattr(ValueHmc, "retune", unsuitable)
    monkeypatch.setattr(Independence, "retune", unsuitable)
    monkeypatch.setattr(Nuts, "draws", 40)  # too few, so that it doubles
    monkeypatch.setattr(Nuts, "longest", lambda *_: 16)
    monkeypatch.setattr(Worst, "shortfall", 2.0)
    model, path = birl.Model(WIDER, birl.StateReward(dist.Normal()), SHORT), tmp_path / "checkpoint"
    unbroken = birl.fit(model)
    assert (unbroken.attrs["method"], unbroken.attrs["thinning"]) == ("nuts", 16)
    monkeypatch.setattr(Workers, "segment_seconds", 0)  # so that it stops between two kept draws
    firsts = stop_at(monkeypatch, unbroken.attrs["warmup"] + 203)
    assert "interrupted" in birl.fit(model, checkpoint=path).attrs
    stopped = len(firsts)
    resumed = birl.fit(model, checkpoint=path)
    assert firsts[stopped] == firsts[stopped - 1]
    assert_array_equal(resumed["posterior"]["reward"], unbroken["posterior"]["reward"])
    kept = unbroken["posterior"].nbytes + unbroken["sample_stats"].nbytes
    assert path.stat().st_size < kept + 20_000
