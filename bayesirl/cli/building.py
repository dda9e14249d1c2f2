"""From the command's options to a model."""

import runpy
from pathlib import Path
from typing import Any

import bayesirl as birl
from bayesirl.cli.expressions import AGENTS, SETTINGS, parse, reward_priors
from bayesirl.io import File
from bayesirl.io.attributes import STATE_COLUMNS
from bayesirl.io.episodes import STEP_COLUMNS
from bayesirl.io.judgements import PAIR_COLUMNS, RANK_COLUMNS
from bayesirl.io.transitions import MOVE_COLUMNS

#: The columns that each table may have, by its option.
TABLES = {
    "source": STEP_COLUMNS,
    "transitions": MOVE_COLUMNS,
    "states": ("state", *STATE_COLUMNS),
    "features": ("state", "action"),
    "ranks": RANK_COLUMNS,
    "preferences": PAIR_COLUMNS,
}


def build_model(options: Any) -> Any:
    """Return the model that a script builds, or that the tables and options describe."""
    if options.source.endswith(".py"):
        for name in [name for name in options.described if vars(options)[name] is not None]:
            raise ValueError(
                f"A script is the whole model, so --{name.replace('_', '-')} has no effect. Drop "
                "it."
            )
        return _from_script(options.source, options.arguments)
    for argument in options.arguments:
        raise ValueError(
            f"There is one table of episodes, so {argument} needs an option before it."
        )
    for name, other, wanted in (
        ("use", "features", True),
        ("missing", "transitions", True),
        ("unseen", "transitions", False),
    ):
        if vars(options)[name] is not None and (vars(options)[other] is not None) != wanted:
            raise ValueError(f"--{name} has no effect {'without' if wanted else 'with'} --{other}.")
    if options.discount is None:
        raise ValueError("Give --discount: how much the next step matters, such as 0.95.")
    agent = parse("agent", options.agent or "soft", AGENTS, inner=SETTINGS)
    tables = _Tables(options)
    mdp = _world(options, tables)
    prior = parse("prior", options.prior or "normal(0, 1)", reward_priors(mdp))
    demos = tables.read("source", birl.read_demonstrations, mdp)
    reward: birl.Reward = (birl.StateActionReward if options.by_action else birl.StateReward)(prior)
    if options.features:
        settings = {"use": options.use, "by_action": bool(options.by_action)}
        reward = birl.LinearReward(
            tables.read("features", birl.read_features, mdp, **settings), prior
        )
    evidence: list[birl.Evidence] = [birl.Choices(demos, agent)] if agent else []
    if options.ranks:
        evidence.append(birl.Ranking(demos, tables.read("ranks", birl.read_ranks, demos)))
    if options.preferences:
        evidence.append(
            birl.Preferences(demos, *tables.read("preferences", birl.read_preferences, demos))
        )
    if not evidence:
        raise ValueError("With --agent none there is no evidence. Give --ranks or --preferences.")
    return birl.Model(mdp, reward, *evidence)


class _Tables:
    """Each table's file and headers. An unprefixed header is the episodes' own."""

    def __init__(self, options: Any) -> None:
        self.options, self.columns = options, {table: dict[str, Any]() for table in TABLES}
        given = [table for table in TABLES if vars(options)[table]]
        for entry in options.columns or ():
            key, equals, header = entry.partition("=")
            prefix, _, name = key.rpartition(".")
            homes = [table for table in given if name in TABLES[table] and prefix in ("", table)]
            if not equals or not homes:
                known = sorted({name for table in given for name in TABLES[table]})
                raise ValueError(f"--columns {entry}: write NAME=HEADER, with NAME among {known}.")
            self.columns[homes[0]][name] = header or None

    def read(self, table: str, reader: Any, *arguments: Any, **settings: Any) -> Any:
        options, path, sheet = self.options, vars(self.options)[table], None
        if "#" in path and not Path(path).exists():
            path, _, sheet = path.rpartition("#")
        file = File(
            path, sheet=sheet, encoding=options.encoding or File.encoding, decimal=options.decimal
        )
        return reader(file, *arguments, columns=self.columns[table], **settings)


def _world(options: Any, tables: _Tables) -> birl.MDP:
    settings = tables.read("states", birl.read_states) if options.states else {}
    if options.terminal and "terminal" in settings:
        raise ValueError("--states already says which states are terminal. Drop --terminal.")
    settings |= {"terminal": options.terminal} if options.terminal else {}
    settings |= {
        "discount": parse("discount", options.discount, SETTINGS, number=True),
        "horizon": options.horizon,
    }
    if options.transitions:
        return tables.read(
            "transitions", birl.read_mdp, missing=options.missing or "error", **settings
        )
    return tables.read("source", birl.estimate_mdp, unseen=options.unseen or "stay", **settings)


def _from_script(path: str, arguments: list[str]) -> Any:
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        if not callable(build := runpy.run_path(path).get("build")):
            raise ValueError("it needs a function build() that returns a Model")
        return build(*arguments)
    except Exception as error:
        raise ValueError(f"{path}: {type(error).__name__}: {error}") from error
