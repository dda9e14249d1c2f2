"""Demonstrations from a table with one row per step."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesirl.demonstrations import NO_ACTION, Demonstrations, Indices, StepError
from bayesirl.io.labels import indices
from bayesirl.io.names import BLANK
from bayesirl.io.table import Columns, Source, Table
from bayesirl.mdp import MDP

STEP_COLUMNS = ("episode", "step", "state", "action", "next_state", "agent")


def read_demonstrations(
    source: Source, mdp: MDP, *, columns: Columns | None = None
) -> Demonstrations:
    """Read episodes from the columns ``episode, step, state, action``, checked against `mdp`.

    Rows may come in any order. Episodes are sorted by their id, which is kept in ``ids``. An
    episode's final state comes from a last row with a blank action, or from the optional column
    ``next_state``. An optional column ``agent`` says who acted. With no ``action`` column, only
    states were seen.

    Parameters
    ----------
    source
        The path of a CSV, TSV, Parquet or Excel file; a `File`; or a DataFrame.
    mdp
        The world they took place in. States and actions are its labels, or 0-based ids.
    columns
        The table's own header for any standard name, such as ``{"episode": "bus"}``. None
        leaves an optional column unread.

    Examples
    --------
    >>> import pandas as pd
    >>> from bayesirl.worlds import chain
    >>> steps = pd.DataFrame(
    ...     {"episode": "a", "step": [1, 2], "state": [0, 1], "action": ["right", "left"]}
    ... )
    >>> read_demonstrations(steps, chain(3, discount=0.9))
    Demonstrations(1 episodes, 2 decisions)
    """
    if not isinstance(mdp, MDP):
        raise TypeError(f"mdp must be an MDP, such as read_mdp returns; got {mdp!r:.60}.")
    return episodes_in(steps_table(source, columns), mdp.states, mdp.actions, mdp)


def steps_table(source: Source, columns: Columns | None) -> Table:
    """Open a table of steps."""
    return Table(source, columns, required=STEP_COLUMNS[:3], optional=STEP_COLUMNS[3:])


def episodes_in(
    table: Table, state_labels: Any, action_labels: Any, mdp: MDP | None = None
) -> Demonstrations:
    """Return a table's episodes, checked against `mdp` if there is one."""
    episode, ids = _episodes(table)
    rows = _in_order(table, episode, ids, consecutive=mdp is None or mdp.horizon is not None)
    lengths = np.bincount(episode)
    agents = _agents(table, rows, lengths) if "agent" in table else None

    states = indices(table, table.names("state"), state_labels, "states")[rows]
    actions = np.full(len(rows), NO_ACTION)
    if "action" in table:
        taken = indices(table, table.names("action", allow_blank=True), action_labels, "actions")
        actions = np.where(taken == BLANK, NO_ACTION, taken)[rows]
    if "next_state" in table:
        final = _final_states(table, state_labels, rows, states, lengths)
        listed = final != BLANK
        after = np.cumsum(lengths)[listed]
        states = np.insert(states, after, final[listed])
        actions = np.insert(actions, after, NO_ACTION)
        rows = np.insert(rows, after, rows[after - 1])
        lengths = lengths + listed

    try:
        demos = Demonstrations.from_rows(states, actions, lengths, agents=agents, ids=ids)
        if mdp is not None:
            demos.check(mdp)
    except StepError as error:
        # The table may number its steps in another way, so point at its row instead.
        row = rows[error.row]
        raise table.error(row, f"in episode {ids[episode[row]]}, {error.problem}") from None
    return demos


def _episodes(table: Table) -> tuple[Indices, NDArray[Any]]:
    """Return each row's episode, as a position among the sorted ids, and those ids."""
    names = table.names("episode")
    # Any text can be an id, so a damaged cell would quietly become an episode of its own.
    numeric = names.per_row(
        [t.isascii() and t.strip("-").replace(".", "").isdigit() for t in names.texts]
    )
    if 0.5 < numeric.mean() < 1:
        row = int(numeric.argmin())
        raise table.error(
            row,
            f"episode is {names.texts[names.codes[row]]!r}, but most episode ids are numbers. "
            "Correct it, or make them all text, such as 'run1'.",
        )
    return names.ranked()


def _in_order(table: Table, episode: Indices, ids: NDArray[Any], *, consecutive: bool) -> Indices:
    """Return the table's row positions, sorted by episode and then step."""
    steps = table.numbers("step")
    rank, distinct = pd.factorize(steps, sort=True)
    rows = np.argsort(episode * len(distinct) + rank, kind="stable")
    same_episode, stride = np.diff(episode[rows]) == 0, np.diff(steps[rows])
    if (bad := same_episode & ((stride != 1) if consecutive else (stride == 0))).any():
        before, row = rows[bad.argmax() :][:2]
        problem = (
            f"has step {steps[row]} twice, here and at {table.row(before)}. Drop the repeat, or "
            "give each episode its own id."
            if steps[row] == steps[before]
            else f"jumps from step {steps[before]} to step {steps[row]}. A horizon, and estimating "
            "dynamics, need every step, so add the missing rows or number the steps one by one."
        )
        raise table.error(row, f"episode {ids[episode[row]]} {problem}")
    return rows


def _agents(table: Table, rows: Indices, lengths: Indices) -> NDArray[Any]:
    """Return each episode's agent."""
    table.refuse_lookalikes(column := table.names("agent"))
    agent, names = column.ranked()
    first = agent[rows[np.cumsum(lengths) - lengths]]
    expected = np.repeat(first, lengths)
    if (changed := agent[rows] != expected).any():
        at = changed.argmax()
        raise table.error(
            rows[at],
            f"agent is {names[agent[rows[at]]]}, but this episode began with agent "
            f"{names[expected[at]]}. Give each agent's episodes their own ids.",
        )
    return names[first]


def _final_states(
    table: Table, labels: Any, rows: Indices, states: Indices, lengths: Indices
) -> Indices:
    """Return each episode's last ``next_state``, once the others agree with the rows after them."""
    names = table.names("next_state", allow_blank=True)
    following = indices(table, names, labels, "states")[rows]
    last = np.cumsum(lengths) - 1
    differs = (following != BLANK) & (following != np.roll(states, -1))
    differs[last] = False
    if differs.any():
        at = differs.argmax()
        raise table.error(
            rows[at],
            f"next_state is {labels[following[at]]!r}, but the next step, at "
            f"{table.row(rows[at + 1])}, is in state {labels[states[at + 1]]!r}. Correct one "
            "of them; if steps are missing in between, split the episode there.",
        )
    return following[last]
