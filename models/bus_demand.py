"""How many bus engines would be replaced at each price? (Rust, 1987)

World and prior: those of bus_engines.py. For each draw and each cost, Zurcher plans anew.
"""

import xarray as xr

import bayesirl as birl

COSTS = [2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16]


def build(discount=0.9999):
    buses = birl.datasets.bus_engines(discount=discount)
    reward = birl.LinearReward(buses.features, birl.Flat(), names=buses.feature_names)
    return birl.Model(buses.mdp, reward, birl.Choices(buses.demos, birl.SoftOptimal()))


def demand(idata, costs=COSTS):
    """Replacements for each bus and year. A discount near 1 makes occupancy the long-run share."""
    rates = []
    for cost in costs:
        months = birl.counterfactual(idata, weights={"RC": cost})["occupancy"].sum("state")
        rates.append(12 * months.sel(action="replace", drop=True) / months.sum("action"))
    curve = xr.concat(rates, xr.DataArray(costs, dims="replacement cost RC"))
    return curve.rename("replacements per bus and year")


if __name__ == "__main__":
    curve = demand(birl.fit(build()))
    print(birl.interval(curve).to_pandas().round(3))
    birl.plot_band(curve).figure.savefig("bus_demand.png")
