"""Should one act on the posterior's mean, or on its mode? (after Choi & Kim, 2011)

World: a five-state chain. "onward" advances with probability 0.6 and slips back otherwise; "back"
returns to the start. The discount is 0.9. Only the two ends pay.
Prior: Uniform(0, 1) for each end. The expert, Boltzmann(0.3), went onward once in every state.

The mode, (0, 1), goes onward everywhere, as the expert did. The mean, near (0.41, 0.54), goes back
everywhere: evidence this weak leaves the start too likely to pay well.
"""

import bayesirl as birl


def build(rationality=0.3):
    mdp, features, _ = birl.worlds.five_state_chain()
    demos = birl.Demonstrations([([state], [0]) for state in range(5)])
    return birl.Model(
        mdp,
        birl.LinearReward(features, birl.priors.Uniform(0, 1), names=["first", "last"]),
        birl.Choices(demos, birl.Boltzmann(rationality)),
    )


if __name__ == "__main__":
    for method in ("map", "auto"):
        idata = birl.fit(build(), method)
        print(birl.summary(idata), birl.best_policy(idata).to_pandas(), sep="\n\n", end="\n\n")
