"""What does it cost to replace a bus engine, and to keep an old one running? (Rust, 1987)

World: 90 mileage states; each month Harold Zurcher keeps an engine or replaces it.
Prior: flat on the replacement cost RC and the running cost theta, so the mode is Rust's estimate.
"""

import bayesirl as birl


def build(groups=(4,), discount=0.9999):
    buses = birl.datasets.bus_engines(groups, discount=discount)
    return birl.Model(
        buses.mdp,
        birl.LinearReward(buses.features, birl.Flat(), names=buses.feature_names),
        birl.Choices(buses.demos, birl.SoftOptimal()),
    )


if __name__ == "__main__":
    model = build()
    print(model, birl.summary(birl.fit(model, "map")), birl.summary(birl.fit(model)), sep="\n\n")
