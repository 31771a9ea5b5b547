"""The commands and their help. Each imports the module that does its work only when it runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from evaluators.cli import options

_TARGET = "What to certify"
_RANGES = "What you know of the costs (the bounds rely on it)"
_AGENT = "A saved agent"


class CommandError(Exception):
    """Carries an error past click, which would take an ``EOFError`` for an interrupt."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class _Command(click.Command):
    """A command whose options come in ``sections``, by the titles that its help gives them."""

    def __init__(self, *, sections: Mapping[str, Sequence[click.Option]], **settings: Any) -> None:
        super().__init__(**settings)
        self.sections = sections
        for section in sections.values():
            self.params.extend(section)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in self.sections.items():
            rows = [option.get_help_record(ctx) for option in section]
            with formatter.section(title):
                formatter.write_dl([row for row in rows if row is not None])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (Exception, SystemExit) as error:  # a user's env or policy may call sys.exit(0)
            raise CommandError(error) from error


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="mcp-gym")
def group() -> None:
    """Certify how bad a policy's worst episodes are (MCP: Markov cost process).

    Level 0.95 means the worst 5% of episodes. --at-least is in returns. --limit is in costs, which
    are negated rewards unless you say otherwise.
    """


@group.command(
    cls=_Command,
    sections={
        "The policy": options.POLICY,
        "The episodes": options.AUDIT,
        _TARGET: options.TARGET + options.DIRECTIONS,
        "A verdict": options.LIMITS,
        "Output": [options.JSON, options.HTML],
        "The env": options.ENV,
        _AGENT: options.AGENT,
        _RANGES: options.RANGES,
        "The bounds": [*options.BOUNDS, options.SIDE],
        "Running": options.RUNNING,
    },
)
@click.argument("env_id")
def audit(**arguments: object) -> int:
    """Run a policy and certify its risk.

    ENV_ID is a Gymnasium id, MODULE:ID for one that a module registers, or MODULE:FUNCTION for a
    function that builds the env.
    """
    from evaluators.cli.audit import run

    return run(arguments)


@group.command(
    cls=_Command,
    sections={
        _TARGET: options.TARGET,
        "A verdict": options.LIMITS,
        "Output": [options.JSON, options.HTML],
        "The file": options.LOG,
        _RANGES: options.RANGES,
        "The bounds": [*options.BOUNDS, options.SIDE],
        "Judging another policy than the one that ran": options.OFF_POLICY,
        _AGENT: options.AGENT,
    },
)
@click.argument("file")
def certify(**arguments: object) -> int:
    """Certify logged episodes.

    FILE is a table of totals or steps (CSV, JSON Lines, xlsx, Parquet or .npy), an SB3 Monitor
    file, a folder of them or evaluations.npz, or a Minari dataset.
    """
    from evaluators.cli.certify import run

    return run(arguments)


@group.command(
    cls=_Command,
    short_help="Say which policy is safer, or that a new one is no worse.",
    sections={
        "The comparison": options.COMPARE,
        _TARGET: options.TARGET + options.DIRECTIONS,
        "Output": [options.JSON, options.HTML],
        "The env": options.ENV,
        _AGENT: options.AGENT,
        _RANGES: options.RANGES,
        "The bounds": options.BOUNDS,
        "Running": options.RUNNING,
    },
)
@click.argument("env_id")
@click.argument("listed", metavar="[POLICY]...", nargs=-1)
def compare(**arguments: object) -> int:
    """Say which of two or more policies is safer, or whether a new one is no worse than an old.

    ENV_ID is as for audit. Each POLICY may start with NAME=. A folder of saved agents, or a quoted
    pattern such as 'logs/ppo/*', stands for the training runs of one algorithm.
    """
    from evaluators.cli.compare import run

    return run(arguments)


@group.command(cls=_Command, sections={"Options": [*options.PLAN, options.JSON]})
def plan(**arguments: object) -> int:
    """Forecast the episodes and steps that an accuracy needs."""
    from evaluators.cli.computed import run_plan

    return run_plan(arguments)


@group.command(
    cls=_Command,
    sections={
        "The policy": options.POLICY,
        _TARGET: options.TARGET,
        "The brackets": [*options.EXACT, options.JSON],
        "The env": options.ENV,
        _AGENT: options.AGENT,
    },
)
@click.argument("env_id")
def exact(**arguments: object) -> int:
    """Compute the true risk in a tabular env, within brackets.

    ENV_ID is as for audit.
    """
    from evaluators.cli.computed import run_exact

    return run_exact(arguments)


@group.command(cls=_Command, sections={"Options": options.REPLAY, _AGENT: options.AGENT})
@click.argument("record", type=options.INPUT_FILE)
def replay(**arguments: object) -> int:
    """Run a record's worst episodes again, step by step.

    RECORD is a file that --json wrote. For a comparison of two policies, the episodes are those in
    which they differ most. Exits with 1 if a total differs from the record.
    """
    from evaluators.cli.replay import run

    return run(arguments)
