"""The commands and their help. What they do is in `actions`."""

from pathlib import Path
from typing import Any

import click
from click import option

from evaluators.cli import options

_INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)


class Failure(Exception):
    """Carries an error past click, which would take an ``EOFError`` for an interrupt."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


def _run(name: str, arguments: dict[str, Any]) -> int:
    try:
        from evaluators.cli import actions

        return int(getattr(actions, name)(arguments))
    except (Exception, SystemExit) as error:  # a user's env or policy may call sys.exit(0)
        raise Failure(error) from error


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="mcp-gym")
def group() -> None:
    """Certify how bad a policy's worst episodes are (MCP: Markov cost process).

    Level 0.95 means the worst 5% of episodes. --at-least is in returns. --limit is in costs, which
    are negated rewards unless you say otherwise.
    """


@group.command()
@options.env
@option("--policy", help=options.POLICY_HELP)
@options.measure
@option("--episodes", type=int, help="With --limit or --width, the most to run.  [default: 1000]")
@option("--transitions", type=int, help="A budget of steps, in place of --episodes.")
@option("--width", type=float, help="Run until every interval is this narrow.")
@option(
    "--sweep",
    multiple=True,
    metavar="KEY=VALUE,...",
    help="Repeatable. Audit in each combination of these arguments of the env, with --episodes in "
    "each.",
)
@options.target
@options.bounds
@options.verdict
@options.stochastic
@options.agent
@options.rollouts
@options.resume
def audit(**arguments: Any) -> int:
    """Roll a policy out and certify its risk.

    ENV_ID is a Gymnasium id, MODULE:ID for one that a module registers, or MODULE:FUNCTION for a
    function that builds the env.
    """
    return _run("audit", arguments)


@group.command()
@click.argument("file")
@options.measure
@options.target
@options.bounds
@options.verdict
@option("--fixed-policy", is_flag=True, help="State that one unchanging policy made a Monitor log.")
@option("--checkpoint", metavar="TIMESTEP|last", help="Which evaluation of a training run.")
@option("--rows", metavar="episodes|steps", help="What each row is, where the table does not say.")
@option("--select", multiple=True, metavar="COLUMN=VALUE", help="Repeatable. Keep only these rows.")
@option("--pool", multiple=True, metavar="COLUMN", help="Repeatable. Read its runs as one policy.")
@option("--sheet", metavar="NAME", help="The sheet to read, where a workbook has several.")
@option("--decimal", metavar=".|,", help="The decimal mark, where the file is ambiguous.")
@options.off_policy
@options.agent
def certify(**arguments: Any) -> int:
    """Certify logged episodes.

    FILE is a table of totals or steps (CSV, JSON Lines, xlsx, Parquet or .npy), an SB3 Monitor
    file, a folder of them or evaluations.npz, or a Minari dataset. With --behaviour and --target,
    it judges another policy than the one that ran.
    """
    return _run("certify", arguments)


@group.command()
@options.env
@click.argument("listed", metavar="[POLICY]...", nargs=-1)
@option("--policy", "policies", multiple=True, help=f"Repeatable: {options.POLICY_HELP}")
@options.measure
@option(
    "--episodes",
    type=int,
    help="For each policy; with --margin, the most to run.  [default: 1000, or 100000]",
)
@option(
    "--margin",
    "margins",
    multiple=True,
    metavar="MEASURE=VALUE",
    help="Repeatable. How much worse than the second policy the first may be, in a measure, a "
    "SIGNAL:MEASURE or an EVENT. Exit with 0 for pass, 1 for fail and 3 for inconclusive.",
)
@option("--paired/--no-paired", default=True, help="Run all policies on the same episode seeds.")
@options.target
@options.bounds
@options.json
@options.html
@options.stochastic
@options.agent
@options.rollouts
@options.resume
def compare(**arguments: Any) -> int:
    """Say which of two or more policies is safer, or whether a new one is no worse than an old.

    Each POLICY may start with NAME=. A folder of saved agents, or a quoted pattern such as
    'logs/ppo/*', stands for the training runs of one algorithm.
    """
    return _run("compare", arguments)


@group.command()
@option("--measure", default="cvar:0.95", show_default=True)
@option("--accuracy", type=float, required=True, help="Half the width of the interval.")
@option("--gamma", type=float, help="The discount.  [default: the pilot's, or 0.99]")
@options.pair("--cost-range", "The range of one step's cost. Needed if there is no pilot.")
@options.confidence
@option("--pilot", type=_INPUT, help="The record of a small audit of the same policy.")
@options.json
def plan(**arguments: Any) -> int:
    """Forecast the transitions that an accuracy needs."""
    return _run("plan", arguments)


@group.command()
@options.env
@option("--policy", help=options.POLICY_HELP)
@options.measure
@options.target
@option("--tolerance", type=float, help="The brackets' width.  [default: 0.1% of the range]")
@option("--memory", default=4.0, show_default=True, metavar="GB", help="The most to use.")
@options.json
@options.stochastic
@options.agent
def exact(**arguments: Any) -> int:
    """Bracket the true risk in a tabular env."""
    return _run("exact", arguments)


@group.command()
@click.argument("record", type=_INPUT)
@option("--worst", default=3, show_default=True, help="How many episodes.")
@option("--episode", "episodes", type=int, multiple=True, help="Repeatable: this one instead.")
@option("--signal", metavar="NAME", help="The signal in which they are worst, such as an event.")
@option("--of", metavar="NAME", help="In a comparison or a sweep: this policy, run or scenario.")
@option("--policy", help="The policy, if it has moved or the record cannot hold it.")
@option(
    "--animation/--no-animation",
    default=True,
    help="Save RECORD-episode-N.gif for each, if the env draws.",
)
@options.agent
def replay(**arguments: Any) -> int:
    """Run a record's worst episodes again, step by step.

    For a comparison they are those in which two policies differ most, under each. Exits with 1 if a
    total differs from the record.
    """
    return _run("replay", arguments)
