"""The options that several commands share."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click
from click import option

Decorator = Callable[[Any], Any]
OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


def _all(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


def pair(name: str, help: str, metavar: str = "LOW HIGH", **more: Any) -> Decorator:
    return option(name, nargs=2, type=float, metavar=metavar, help=help, **more)


measure = option(
    "--measure",
    "measures",
    multiple=True,
    metavar="NAME[:NUMBER]",
    help="Repeatable: mean, variance, std, var:0.95, cvar:0.95, evar:0.95, expectile:0.9, "
    "entropic:THETA, below:RETURN, exceedance:COST, spectral-exponential:K, spectral-power:K, "
    "spectral-wang:S. cvar:5% is cvar:0.95. Put SIGNAL: in front for another signal's.  "
    "[default: mean, var:0.95, cvar:0.95]",
)
confidence = option(
    "--confidence",
    default=0.95,
    show_default=True,
    help="The chance that all bounds hold together.",
)
json = option("--json", "json_path", type=OUTPUT, help="Write the result as JSON.")
html = option("--html", "html_path", type=OUTPUT, help="Write a self-contained page.")
resume = option(
    "--resume", metavar="FOLDER", help="Keep finished blocks here, and continue from them."
)
seed = option("--seed", type=int, help="Fixes the sample.  [default: drawn and recorded]")

env = _all(
    click.argument("env_id"),
    option(
        "--env-kwargs",
        multiple=True,
        metavar="KEY=VALUE",
        help="Repeatable. Values are Python or JSON literals, or else strings.",
    ),
    option("--model/--no-model", default=None, help="Vouch for the env's table P, or ignore it."),
)
POLICY_HELP = (
    "random, a saved SB3 agent, an .onnx file, a table in a .json or .npy file, or MODULE:NAME for "
    "a function, a torch module or an object with predict."
)
agent = _all(
    option("--normalizer", metavar="FILE|none", help="The agent's VecNormalize file, or none."),
    option("--frame-stack", type=int, help="The number of frames that the agent was trained on."),
    option("--wrapped", is_flag=True, help="The env already has the agent's wrappers."),
    option("--trust", is_flag=True, help="Let files run code that they contain or name."),
)
stochastic = option("--stochastic", is_flag=True, help="Sample the agent's actions.")
target = _all(
    option("--gamma", metavar="G", help="The discount, or 'agent' for the agent's own."),
    option("--horizon", metavar="STEPS|episode", help="The steps that count."),
    option("--cost", help="reward (negated), termination, info:KEY, MODULE:FUNCTION, or a column."),
    option("--cap", type=float, help="Certify min(total, CAP) in place of the total."),
    option("--floor", type=float, help="Certify max(return, FLOOR) in place of the return."),
    option(
        "--event",
        "events",
        multiple=True,
        metavar="NAME=WHAT",
        help="Repeatable. Also certify the chance of this at any step: info:KEY, termination, a "
        "comparison such as 'reward<=-100', MODULE:FUNCTION, or a column.",
    ),
    option(
        "--final-event",
        "final_events",
        multiple=True,
        metavar="NAME=WHAT",
        help="The same, at an episode's last step.",
    ),
    option(
        "--wanted",
        multiple=True,
        metavar="EVENT",
        help="Repeatable. This event is a success, so in comparisons and sweeps more is better.",
    ),
    option(
        "--signal",
        "signals",
        multiple=True,
        metavar="NAME=WHAT",
        help="Repeatable. Also certify this cost, given as for --cost.",
    ),
)
bounds = _all(
    pair("--cost-range", "Declare the range of one step's cost."),
    pair("--total-range", "Declare the range of an episode's total."),
    pair("--reward-range", "Declare the range of one step's reward."),
    pair("--return-range", "Declare the range of an episode's return."),
    option(
        "--signal-range",
        "signal_ranges",
        type=(str, float, float),
        multiple=True,
        metavar="NAME LOW HIGH",
        help="Repeatable. Declare the range of a --signal's total.",
    ),
    option(
        "--clip",
        type=float,
        metavar="SHARE",
        help="Certify totals with this share clipped at each end, which needs no range.",
    ),
    option("--sub-gaussian", type=float, metavar="SIGMA", help="Declare the total's tail."),
    pair("--sub-exponential", "Declare the total's tail.", "SIGMA SCALE"),
    pair("--step-means", "The tail is that of noise added to a step's cost in this range."),
    confidence,
    option("--method", default="auto", help="auto, band, dkw, truncation, reduction or bootstrap."),
)
verdict = _all(
    option("--side", default="both", type=click.Choice(["both", "upper", "lower"])),
    option(
        "--limit",
        "limits",
        multiple=True,
        metavar="MEASURE=VALUE",
        help="Repeatable. The most for a measure of the cost, for SIGNAL:MEASURE or for an EVENT. "
        "Exit with 0 for pass, 1 for fail and 3 for inconclusive.",
    ),
    option(
        "--at-least",
        multiple=True,
        metavar="MEASURE=VALUE",
        help="Repeatable. The least for a measure of the return, or for an EVENT.",
    ),
    json,
    html,
)
off_policy = _all(
    option(
        "--behaviour",
        "--behavior",
        metavar="COLUMN|POLICY",
        help="The policy that ran: a column of its probabilities of the logged actions, "
        "log:COLUMN for their logarithms, a saved SB3 agent, a table in a .json or .npy file, or "
        "MODULE:NAME.",
    ),
    option("--target", metavar="COLUMN|POLICY", help="The policy to judge, given in the same way."),
    option(
        "--max-ratio",
        type=float,
        help="Declare that the target is never more than this many times as likely to take an "
        "action. It narrows the intervals.",
    ),
    option(
        "--observation", multiple=True, metavar="COLUMN", help="Repeatable. What a policy sees."
    ),
    option("--action", multiple=True, metavar="COLUMN", help="Repeatable. The action taken."),
    option("--deterministic", is_flag=True, help="Judge the target's likeliest action."),
    option("--seed", type=int, help="Fixes the episodes that tune the bounds.  [default: drawn]"),
)
rollouts = _all(
    seed,
    option("--truncation", type=int, metavar="STEPS", help="Stop each episode after this many."),
    option("--max-steps", type=int, help="The limit on any episode.  [default: 100000]"),
    option("--tail-resets/--no-tail-resets", default=True, help="Cut episodes that miss the tail."),
    option("--n-envs", type=int, help="The most copies of the env in one process."),
    option("--workers", type=int, help="Worker processes.  [default: all cores, on long runs]"),
    option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
)
