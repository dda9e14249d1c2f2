"""What only some parts can do. Code asks for one of these, and never for a part's class.

A part follows a protocol by having its members. It need not inherit from it.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray
from scipy import sparse

from bayesirl.core.labels import Labels
from bayesirl.core.registry import Stored
from bayesirl.core.scene import Scene

#: Given some episodes or other units, and the states they are in, says which reward each follows.
type Assignment = Callable[[NDArray[np.int64], Any], Any]

UNSEEN = "unseen"  # the `free_scale` of evidence that no rescaling of the reward changes


class Identification(NamedTuple):
    """What a piece of evidence can tell of the reward, whatever the data's values."""

    entries: NDArray[np.bool_]  # the reward's entries that can affect it
    free_shift: NDArray[np.float64] | None = None  # a change of level that it cannot see
    parameters: NDArray[np.bool_] | None = None  # those that can affect it, if known, flattened
    shaped_in: Any = None  # the world whose potential shaping it cannot see, if any


# Data


@runtime_checkable
class HoldsData(Protocol):
    def data_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the arrays by which two sets of data are the same."""


# Evidence


@runtime_checkable
class Tallied(Protocol):
    """Evidence whose terms are shared by all the observations that are alike."""

    def repeats(self) -> NDArray[np.float64]:
        """Return how often each term counts."""

    def tally(self) -> sparse.csr_array | None:
        """Return how often each unit counts each of the flattened terms; None if they are its."""


@runtime_checkable
class Stepwise(Tallied, Protocol):
    """Evidence that may give each decision a term of its own."""

    stepwise: bool
    demos: Any

    def term_of_decision(self) -> NDArray[np.int64]:
        """Return the position of each decision's term among the flattened terms."""

    def state_of_term(self) -> NDArray[np.int64]:
        """Return the state that each term is about."""


@runtime_checkable
class LabelsUnits(Protocol):
    def unit_labels(self) -> NDArray[Any]:
        """Return a label for each unit."""


@runtime_checkable
class Owned(Protocol):
    def unit_owners(self) -> dict[str, NDArray[Any]]:
        """Return each unit's "episode" or "agent". By default they are those of its `demos`."""


@runtime_checkable
class Pooled(Protocol):
    def unpooled(self) -> Any:
        """Return the evidence to use where units may differ in their rewards."""


@runtime_checkable
class Simulable(Protocol):
    def chances(self, scene: Scene) -> Any:
        """Return the arrays that `simulate` needs of one reward."""

    def simulate(self, chances: Any, follow: Assignment, rng: np.random.Generator) -> Any:
        """Return the evidence with new data of the same design.

        Each of `chances` has a leading axis of rewards, and `follow` says which one a unit has.
        """


@runtime_checkable
class Summarised(Protocol):
    def statistics(self) -> Mapping[str, tuple[tuple[str, ...], NDArray[Any]]]:
        """Return summaries of the data to compare with simulations, each with its axis names."""


@runtime_checkable
class Rescorable(Protocol):
    def with_settings_of(self, fitted: Any) -> Any:
        """Return the part for held-out data, with the `fitted` one's settings where it has none."""


@runtime_checkable
class Relabelled(Protocol):
    def with_labels_of(self, fitted: Any) -> Any:
        """Return held-out data in the order of the reward that the `fitted` evidence had."""


@runtime_checkable
class OfEpisodes(Protocol):
    def with_demos(self, demos: Any) -> Any:
        """Return the same evidence for other episodes, or None if those alone are not enough."""


@runtime_checkable
class OfAnAgent(Protocol):
    def actor(self) -> tuple[Any, Any] | None:
        """Return the agent whose behaviour this is, and its known offset; None if it has none."""


@runtime_checkable
class JudgesEpisodes(Protocol):
    demos: Any
    settings: dict[str, Any]

    def returns(self, scene: Scene) -> Array:
        """Return each episode's return."""


@runtime_checkable
class RanksEpisodes(Protocol):
    def given_ranks(self) -> dict[Any, tuple[NDArray[Any], NDArray[Any]]]:
        """Return each ranker's episodes, and their ranks from 1 for the best."""


@runtime_checkable
class Identifying(Protocol):
    def identification(self, shape: tuple[int, ...]) -> Identification:
        """Say what it cannot tell about a reward of this shape."""

    def free_scale(self) -> str | None:
        """Name the unknown that undoes a rescaling of the reward, or return `UNSEEN`."""


@runtime_checkable
class Truncating(Protocol):
    #: Why some rewards have zero density, if they do. Worlds may say so too.
    forbids: Any


@runtime_checkable
class HasSurrogate(Protocol):
    def no_gradient(self) -> str | None:
        """Say why the gradient tells nothing, if so."""

    def surrogate(self, pull: float) -> Any:
        """Return a stand-in with a gradient and a mode, to find where a sampler should start.

        Evidence that sees no scale adds `pull` times the log of the reward's, to keep it off 0.
        """


@runtime_checkable
class Convex(Protocol):
    #: Whether it has hard constraints, which it gives to `Planner.constrain`.
    constrained: bool

    def concave(self, reward: Any) -> tuple[Any, list[Any]]:
        """Return the total of the terms as a CVXPY expression, and its constraints."""


@runtime_checkable
class LeastSquares(Protocol):
    def residual_terms(self, scene: Scene) -> Array:
        """Return numbers whose sum of squares is the loss."""


@runtime_checkable
class SumsOut(Protocol):
    def summed_out(self, sums: NDArray[np.float64]) -> Stored:
        """Turn the mean gradient in its `Planner.probe` into the probabilities to keep."""


@runtime_checkable
class Responsive(Protocol):
    """Evidence that approximates a likelihood from samples, which improve as the reward does."""

    approximation: str

    def responding_to(self, reward: NDArray[np.float64], rng: np.random.Generator) -> Any:
        """Return the evidence with samples that suit this table of rewards."""

    def effective_samples(self, reward: NDArray[np.float64]) -> float:
        """Return how many samples its least precise estimate is worth under this table."""


# Agents


@runtime_checkable
class MixesEpisodes(Protocol):
    def episode_policies(self, scene: Scene, world: Any, *offsets: Any) -> list[tuple[Any, Any]]:
        """Return the policies that whole episodes follow, each after its probability."""


# Rewards


@runtime_checkable
class Linear(Protocol):
    def pull_back(self, amounts: sparse.csr_array) -> sparse.csr_array:
        """Turn ``[row, entry]`` amounts of the table into amounts of the parameters."""


@runtime_checkable
class Inspectable(Protocol):
    def can_express(
        self, change: NDArray[np.float64], where: NDArray[np.bool_], free: NDArray[np.bool_]
    ) -> bool:
        """Whether changing the `free` parameters can add `change` to the entries `where`."""

    def touches(self, where: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Mark the parameters that affect the table's entries `where`."""


@runtime_checkable
class LabelsStates(Protocol):
    def state_labels(self) -> Labels | None:
        """Return the labels that the table's first axis was given, if any."""


@runtime_checkable
class PaysSteps(Protocol):
    def payments(self, episodes: Any) -> sparse.csr_array | None:
        """Return what each step collects of the parameters; None if the table tells it."""


@runtime_checkable
class OnMoves(Protocol):
    """A reward whose table is an average over the moves of one world."""

    averaged_in: Any

    def table_under(self, parameters: Array, drawn: Mapping[str, Array]) -> Array:
        """Return the table, given the values of that world's unknowns."""


# Worlds, and their priors


@runtime_checkable
class Estimated(Protocol):
    def at_estimate(self) -> Any:
        """Return the world with counted dynamics taken as exact, or else itself."""


@runtime_checkable
class SeenInMoves(Protocol):
    """A prior on probabilities of which episodes show the outcomes."""

    def count_moves(self, episodes: Sequence[Any]) -> NDArray[np.float64]:
        """Count each outcome, leaving out episodes that were counted before."""


@runtime_checkable
class ChecksEpisodes(Protocol):
    def check_episodes(self, demos: Any) -> None:
        """Raise ValueError unless this world could produce these."""


@runtime_checkable
class ChecksPlanning(Protocol):
    def check_planning(self, reward: Any, demos: Any) -> None:
        """Raise ValueError unless it can plan for this form of reward, where these episodes go."""


@runtime_checkable
class RollsOut(Protocol):
    def roll_out(self, policy: Any, starts: Any, limits: Any, rng: np.random.Generator) -> Any:
        """Return a (states, actions) pair from each start, of at most `limits` decisions.

        If `starts` is None they are the world's own.
        """


# Latent structures


@runtime_checkable
class AssignsRewards(Protocol):
    def assignments(self, mixing: Any, rng: np.random.Generator) -> dict[str, Assignment]:
        """Draw the labels: say, for each evidence, which reward each of its units follows."""


@runtime_checkable
class HasOwners(Protocol):
    """Its units are agents, episodes or tasks, which several pieces of evidence may share."""

    owners: Any


@runtime_checkable
class Exchangeable(Protocol):
    """Components whose order means nothing. A probe called "membership" tells who follows which."""

    members: Any

    def sample_components(self, mdp: Any, taken: Collection[str]) -> Any:
        """Declare each component's sites under a scope, and each name as their stack."""


@runtime_checkable
class Clustered(Exchangeable, HasOwners, Protocol):
    """A mixture whose shares can be integrated out, so that labels can be sampled."""

    concentration: Any

    def alone(self) -> Any:
        """Return the mixture of one component, whose terms are each owner's under that reward."""

    def joining_weights(self, concentration: float) -> tuple[float, float]:
        """Return what each component weighs beyond its owners, and all empty ones besides."""

    def log_labelling(self, sizes: NDArray[Any], concentration: float) -> float:
        """Return the log prior probability of one labelling with these sizes, in any order."""

    def draw_log_shares(
        self, sizes: NDArray[Any], concentration: float, rng: np.random.Generator
    ) -> NDArray[np.float64]:
        """Draw the shares, given how many owners each component has."""

    def coordinates(self, log_shares: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the unconstrained coordinates that give these shares."""


@runtime_checkable
class KnownRewards(Protocol):
    """The rewards are known, and only who follows which is not."""

    def under_goals(self, name: str, evaluate: Any) -> Array:
        """Return an evidence's log probabilities under each of them."""


@runtime_checkable
class Linked(KnownRewards, Protocol):
    """States follow the reward of the state that they link to."""

    log_links: NDArray[np.float64]


@runtime_checkable
class Whitenable(Protocol):
    """A latent structure whose members can be sampled in coordinates that suit their data."""

    #: A site along whose first axis the members are independent, given the other unknowns.
    separable: str

    def whitened(self, sites: Mapping[str, Any], gradient: Any, precision: Any) -> Any:
        """Return the same structure in those coordinates, or None if it would gain nothing.

        It is given the sites near a mode, and there the log density's gradient and minus its
        Hessian in each member's part of that site.
        """


@runtime_checkable
class Scales(Protocol):
    """A prior's attribute ``scales``, if each entry is Normal(0, global scale · local scale).

    It is a pytree. Scales are given by their logarithms, and densities are of those.
    """

    @property
    def log_global(self) -> Callable[[Array], Array] | None:
        """The global scale's log density, or None if that scale is fixed."""

    def start(self) -> tuple[float, float]:
        """Return a local and a global scale under which no entry is held near 0."""

    def log_local(self, local: Array) -> Array:
        """Return each local scale's log density."""

    def propose(self, local: Array, normal: Array) -> Array:
        """Make a symmetric proposal for each local scale, from standard normal numbers."""

    def coordinates(self, entries: Array, local: Array, overall: Array) -> Array:
        """Return the unconstrained values of the prior's sites, end to end."""
