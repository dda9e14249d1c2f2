"""A gridworld whose reward is inferred from simulated walks."""

from pathlib import Path

import numpyro.distributions as dist
import xarray as xr

import bayesirl as birl

MAP = """
    .....G
    .##...
    ..~~..
    ..~~#.
    ......
"""
REWARDS = {".": 0.0, "~": -1.5, "G": 2.0}  # a meadow, a swamp and the goal


def run_demo(folder: Path) -> None:
    """Fit, print the summary, and write ``posterior.nc`` and ``reward.png`` in `folder`."""
    _spare_other_results(folder / "posterior.nc")
    mdp = birl.worlds.gridworld(MAP, discount=0.9, slip=0.1)
    truth = birl.worlds.map_reward(MAP, REWARDS)
    walker = birl.Boltzmann(rationality=2.0)
    demos = birl.simulate(mdp, truth, walker, episodes=60, steps=20, seed=0)

    model = birl.Model(mdp, birl.StateReward(dist.Normal(0, 1)), birl.Choices(demos, walker))
    print(model, end="\n\n", flush=True)
    idata = birl.fit(model)
    idata.attrs["demo"] = 1
    birl.save(idata, folder / "posterior.nc", overwrite=True)
    table = birl.summary(idata)
    table["truth"] = truth
    print(table)
    birl.plot_reward(idata, truth)[0].figure.savefig(folder / "reward.png", dpi=130)
    print(f"\nWrote {folder / 'posterior.nc'} and {folder / 'reward.png'}")


def _spare_other_results(path: Path) -> None:
    if path.exists():
        with xr.open_dataset(path, engine="h5netcdf") as saved:
            if "demo" not in saved.attrs:
                raise FileExistsError(f"{path} is not the demo's. Choose another --output.")
