"""The options of the commands, in the sections in which their help shows them."""

from pathlib import Path

import click
from click import Option

INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


def _text(name: str, metavar: str, help: str) -> Option:
    return Option([name], metavar=metavar, help=help)


def _integer(name: str, metavar: str, help: str) -> Option:
    return Option([name], type=int, metavar=metavar, help=help)


def _number(name: str, metavar: str, help: str) -> Option:
    return Option([name], type=float, metavar=metavar, help=help)


def _two_numbers(name: str, metavar: str, help: str) -> Option:
    return Option([name], type=float, nargs=2, metavar=metavar, help=help)


def _flag(name: str, help: str) -> Option:
    return Option([name], is_flag=True, help=help)


def _repeatable(name: str, key: str, metavar: str, help: str) -> Option:
    """``key`` is the name under which a command gets the tuple of its values."""
    return Option([name, key], multiple=True, metavar=metavar, help=f"{help}  [repeatable]")


_POLICY_FORMS = (
    "'random', a saved SB3 agent, an .onnx file, a table in a .json or .npy file, or MODULE:NAME "
    "for a function, a torch module or an object with predict."
)
_VERDICT_STATUSES = "Exits with 0 for pass, 1 for fail and 3 for inconclusive."
_STOCHASTIC = _flag("--stochastic", "Sample an agent's actions, in place of its likeliest.")

POLICY = [_text("--policy", "POLICY", f"The policy to run: {_POLICY_FORMS}"), _STOCHASTIC]
AGENT = [
    _text("--normalizer", "FILE|none", "The agent's VecNormalize file, if it is not found."),
    _integer("--frame-stack", "N", "The number of frames that the agent was trained on."),
    _flag("--wrapped", "The env already has the agent's wrappers."),
    _flag("--trust", "Let files run code that they contain or name."),
]
ENV = [
    _repeatable(
        "--env-kwargs",
        "env_kwargs",
        "KEY=VALUE",
        "An argument of the env. VALUE is a Python or JSON literal, or else text.",
    ),
    Option(
        ["--model/--no-model"],
        default=None,
        help="Vouch that the env's table P is the whole truth, or always step the env.",
    ),
]
TARGET = [
    _repeatable(
        "--measure",
        "measures",
        "MEASURE",
        "mean, variance, std, var:0.95, cvar:0.95, evar:0.95, expectile:0.9, entropic:THETA, "
        "below:RETURN, exceedance:COST, spectral-exponential:K, spectral-power:K or "
        "spectral-wang:S. cvar:0.95 and cvar:5% both mean the worst 5%. For a --signal, write "
        "NAME:MEASURE.  [default: mean, var:0.95, cvar:0.95]",
    ),
    _text(
        "--cost",
        "WHAT",
        "What a step costs: reward (negated), termination, info:KEY, MODULE:FUNCTION, or a log's "
        "column.  [default: reward; in a log, the columns' names decide]",
    ),
    _text(
        "--gamma",
        "G|agent",
        "The discount, or a saved agent's own.  [default: 1, or 0.99 for the MCP-* envs]",
    ),
    _text(
        "--horizon",
        "STEPS|episode",
        "The steps that count.  [default: the episode, or no end if there is a discount]",
    ),
    _number("--floor", "RETURN", "Count any lower return as this one."),
    _number("--cap", "COST", "Count any higher total cost as this one."),
    _repeatable(
        "--event",
        "events",
        "NAME=WHAT",
        "Also certify the probability that this happens at any step: info:KEY, termination, a "
        "comparison such as 'reward<=-100', MODULE:FUNCTION, or a log's column.",
    ),
    _repeatable("--final-event", "final_events", "NAME=WHAT", "The same, at the last step only."),
    _repeatable("--signal", "signals", "NAME=WHAT", "Also certify this cost, given as for --cost."),
]
DIRECTIONS = [
    _repeatable("--wanted", "wanted", "NAME", "This event is a success: more of it is better."),
    _repeatable(
        "--unwanted",
        "unwanted",
        "NAME",
        "This event is a failure. Comparisons and sweeps need one or the other for each event.",
    ),
]
RANGES = [
    _two_numbers("--return-range", "LOW HIGH", "The range of an episode's return."),
    _two_numbers("--reward-range", "LOW HIGH", "The range of one step's reward."),
    _two_numbers("--total-range", "LOW HIGH", "The range of an episode's total cost."),
    _two_numbers("--cost-range", "LOW HIGH", "The range of one step's cost."),
    Option(
        ["--signal-range", "signal_ranges"],
        type=(str, float, float),
        multiple=True,
        metavar="NAME LOW HIGH",
        help="The range of a --signal's total.  [repeatable]",
    ),
    _number("--sub-gaussian", "SIGMA", "In place of a range: the total is sub-Gaussian."),
    _two_numbers("--sub-exponential", "SIGMA SCALE", "Or: the total is sub-exponential."),
    _two_numbers(
        "--step-means",
        "LOW HIGH",
        "That tail is of each step's noise, about a mean cost in this range.",
    ),
]
_CONFIDENCE = Option(
    ["--confidence"],
    default=0.95,
    show_default=True,
    metavar="P",
    help="The probability that all the bounds hold together.",
)
BOUNDS = [
    _CONFIDENCE,
    _number("--clip", "SHARE", "Clip this share of the totals at each end, which needs no range."),
    Option(
        ["--method"],
        default="auto",
        show_default=True,
        metavar="NAME",
        help="The bound: auto, band, dkw, truncation, reduction, or the approximate bootstrap.",
    ),
]
SIDE = Option(
    ["--side"],
    default="both",
    show_default=True,
    type=click.Choice(["both", "upper", "lower"]),
    help="Which bounds on the cost to give. The upper is the safe one.",
)
LIMITS = [
    _repeatable(
        "--limit",
        "limits",
        "MEASURE=VALUE",
        "The most that a measure of the cost, a SIGNAL:MEASURE or an EVENT's probability may be. "
        + _VERDICT_STATUSES,
    ),
    _repeatable(
        "--at-least",
        "at_least",
        "MEASURE=VALUE",
        "The least that a measure of the return, or an EVENT's probability, may be.",
    ),
]
RUNNING = [
    _integer("--seed", "N", "Fixes the episodes.  [default: drawn, and recorded]"),
    _integer("--workers", "N", "Worker processes.  [default: every core, on long runs]"),
    _text("--scheduler", "ADDRESS", "Run on this Dask cluster."),
    _integer("--n-envs", "N", "The most copies of the env in one process."),
    _text("--resume", "FOLDER", "Keep finished episodes here, and continue from them."),
    _integer(
        "--truncation",
        "STEPS",
        "Stop each episode here, and allow for the rest.  [default: when the rest hardly matters]",
    ),
    _integer("--max-steps", "STEPS", "The limit on any episode.  [default: 100000]"),
    Option(
        ["--tail-resets/--no-tail-resets"],
        default=True,
        help="Stop episodes that cannot be among the worst, if the measures read only those.  "
        "[default: on]",
    ),
]
JSON = Option(["--json", "json_path"], type=_OUTPUT_FILE, help="Write the result as JSON.")
HTML = Option(["--html", "html_path"], type=_OUTPUT_FILE, help="Write a self-contained page.")

# The options below belong to one command each.

AUDIT = [
    _integer(
        "--episodes",
        "N",
        "How many to run. With a limit or --width, the most to run.  "
        "[default: 1000; 100000 with a limit; 10000000 with --width]",
    ),
    _integer("--transitions", "N", "A budget of steps, in place of --episodes."),
    _number("--width", "WIDTH", "Run until every interval is this narrow."),
    _repeatable(
        "--sweep",
        "sweep",
        "KEY=VALUE,...",
        "Audit in every combination of these arguments of the env, with --episodes in each.",
    ),
]
COMPARE = [
    _repeatable("--policy", "policies", "POLICY", f"Another way to give a POLICY: {_POLICY_FORMS}"),
    _STOCHASTIC,
    _integer(
        "--episodes",
        "N",
        "How many to run of each policy. With --margin, the most to run.  "
        "[default: 1000; 100000 with --margin]",
    ),
    _repeatable(
        "--margin",
        "margins",
        "MEASURE=VALUE",
        "How much worse than the second policy the first may be, in a measure, a SIGNAL:MEASURE "
        f"or an EVENT's probability. {_VERDICT_STATUSES}",
    ),
    Option(
        ["--paired/--no-paired"],
        default=True,
        help="Run all the policies on the same episode seeds.  [default: on]",
    ),
]
LOG = [
    _text("--rows", "episodes|steps", "What each row is, where the table does not say."),
    _repeatable("--select", "select", "COLUMN=VALUE", "Keep only these rows."),
    _repeatable("--pool", "pool", "COLUMN", "Read this column's groups as runs of one policy."),
    _flag("--fixed-policy", "State that one unchanging policy made a Monitor log."),
    _text("--checkpoint", "TIMESTEP|last", "Which evaluation of a training run to read."),
    _text("--sheet", "NAME", "The sheet to read, where a workbook has several."),
    _text("--decimal", ".|,", "The decimal mark, where the file is ambiguous."),
]
OFF_POLICY = [
    Option(
        ["--behaviour", "--behavior"],
        metavar="COLUMN|POLICY",
        help="The policy that ran: a column of its probabilities of the logged actions, "
        "log:COLUMN for their logarithms, a saved SB3 agent, a table in a .json or .npy file, or "
        "MODULE:NAME.",
    ),
    _text("--target", "COLUMN|POLICY", "The policy to judge, given in the same way."),
    _number(
        "--max-ratio",
        "RATIO",
        "Declare that the target is never more than this many times as likely to take an action. "
        "It narrows the intervals.",
    ),
    _repeatable("--observation", "observation", "COLUMN", "What a POLICY sees."),
    _repeatable("--action", "action", "COLUMN", "The action that was taken."),
    _flag("--deterministic", "Judge a target that takes its likeliest action."),
    _integer("--seed", "N", "Fixes the episodes that tune the bounds.  [default: drawn]"),
]
PLAN = [
    Option(
        ["--accuracy"],
        type=float,
        required=True,
        metavar="COST",
        help="Half the width that the interval is to have.",
    ),
    Option(
        ["--measure"],
        default="cvar:0.95",
        show_default=True,
        metavar="MEASURE",
        help="The measure to plan for.",
    ),
    Option(["--pilot"], type=INPUT_FILE, help="The record of a small audit of the same policy."),
    _two_numbers("--cost-range", "LOW HIGH", "The range of one step's cost, if there is no pilot."),
    _number("--gamma", "G", "The discount.  [default: the pilot's, or 0.99]"),
    _CONFIDENCE,
]
EXACT = [
    _number("--tolerance", "COST", "The brackets' width.  [default: 0.1% of the range]"),
    Option(["--memory"], default=4.0, show_default=True, metavar="GB", help="The most to use."),
]
REPLAY = [
    Option(["--worst"], default=3, show_default=True, metavar="N", help="How many episodes."),
    Option(
        ["--episode", "episodes"],
        type=int,
        multiple=True,
        metavar="NUMBER",
        help="This episode, in place of the worst.  [repeatable]",
    ),
    _text("--signal", "NAME", "The cost or event in which they are worst.  [default: the first]"),
    _text("--of", "NAME", "In a comparison or a sweep: this policy, run or scenario."),
    _text("--policy", "POLICY", "The policy, if it has moved or the record cannot hold it."),
    Option(
        ["--animation/--no-animation"],
        default=True,
        help="Save RECORD-episode-N.gif for each, if the env draws.  [default: on]",
    ),
]
