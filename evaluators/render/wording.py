"""Numbers, lists and a report's heading in words, for the terminal, the notebook and the page."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from evaluators.data.sample import CostSample
from evaluators.results.findings import Findings
from mcp_gym.aliases import Ints

#: An option of the command line, with its value if that ends a bracket, as in "(--floor -600)".
OPTION = re.compile(r"(?<![\w-])(--[a-z][a-z-]*(?: [^\s()]+(?=\)))?)")
#: A difference below this share of a number is floating-point padding.
PADDING = 1e-9
_FEWEST_DIGITS = 4
_MOST_DIGITS = 9
_LONGEST_ARGUMENTS = 80  # characters of an env's arguments, beyond which a title omits them


class Subject(NamedTuple):
    """What was judged: a short title, and a line for each detail that would clutter it."""

    title: str
    details: Sequence[str] = ()


def number(value: float, digits: int = _FEWEST_DIGITS, rounding: str = ROUND_HALF_EVEN) -> str:
    """A number to so many significant digits, with no exponent below ten million."""
    if not math.isfinite(value):
        return str(value)
    unpadded = Decimal(f"{value:.10g}")  # or else 1 + 1e-15 would be rounded up to 1.001
    rounded = float(Context(digits, rounding).create_decimal(unpadded))
    return f"{rounded + 0.0:.{max(digits, 7)}g}"  # adding 0.0 drops the sign of -0.0


def interval(estimate: float, low: float, high: float, digits: int = _FEWEST_DIGITS) -> list[str]:
    """The three numbers, with the bounds rounded outward, to enough digits to show the width."""
    size = abs(estimate)
    width = high - low
    if PADDING * size < width < size:
        shared_digits = math.ceil(math.log10(size / width))
        digits = min(max(shared_digits + 2, digits), _MOST_DIGITS)
    return [
        number(estimate, digits),
        number(low, digits, ROUND_FLOOR),
        number(high, digits, ROUND_CEILING),
    ]


def bounds_beside(limit: float, estimate: float, low: float, high: float) -> tuple[str, str]:
    """The bounds of `interval`, to enough digits that each is seen on its own side of a limit."""
    sides = np.sign([low - limit, high - limit]).tolist()
    for digits in range(_FEWEST_DIGITS, _MOST_DIGITS + 1):
        _, shown_low, shown_high = interval(estimate, low, high, digits)
        if np.sign([float(shown_low) - limit, float(shown_high) - limit]).tolist() == sides:
            break
    return shown_low, shown_high


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def counted(count: int, noun: str) -> str:
    """A count and its noun, as "1 step" or "2,000 steps"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str]) -> str:
    """Names as "a, b and c"."""
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def some(names: Sequence[str], most: int = 4) -> str:
    """As `listed`, but a long list ends with a count of the rest."""
    if len(names) <= most:
        return listed(names)
    shown = names[: most - 1]
    return listed([*shown, f"{len(names) - len(shown):,} others"])


def capitalised(phrase: str) -> str:
    """With a capital first letter. Unlike ``str.capitalize``, it leaves "CVaR" as it is."""
    return phrase[:1].upper() + phrase[1:]


def short_names(names: Sequence[str]) -> list[str]:
    """Names for a title. Of a path, the last two parts, or as many more as keep them distinct."""
    paths = [PurePath(name).parts for name in names]
    for kept in range(2, max(map(len, paths))):
        shortened = [str(PurePath(*parts[-kept:])) for parts in paths]
        if len(set(shortened)) == len(names):
            return shortened
    return list(names)


def worst(sample: CostSample, count: int) -> Ints:
    """The indices of the worst episodes, worst first."""
    count = min(count, len(sample))
    least = np.partition(sample.totals, -count)[-count]  # cheaper than sorting them all
    candidates = np.flatnonzero(sample.totals >= least)
    order = np.argsort(-sample.totals[candidates], kind="stable")
    return candidates[order[:count]]


def subject(report: Findings) -> Subject:
    """What a report judged: a policy in an env, a log, or a policy by another's log."""
    if "env" in report.run:
        return subject_of_rollouts(report)
    path = report.run.get("file", {}).get("path", "")
    title = PurePath(path).name or path
    details = [f"File: {path}"] if title != path else []
    course = report.sample.course
    if course is not None:
        log = title or "another's log"
        return Subject(f"The target policy ({course.decisions.target}), judged from {log}", details)
    return Subject(title or "Given episodes", details)


def subject_of_rollouts(report: Findings, without: Collection[str] = ()) -> Subject:
    """The env and the policy. ``without`` is as for `env`."""
    facts = report.run["policy"]
    if facts["kind"] == "none":
        return Subject(env(report, without))
    name = PurePath(facts["name"]).name  # a function may be named by the path of its file
    title = f"{env(report, without)} under {name}"
    details = _policy_details(facts)
    if not details:
        return Subject(title)
    return Subject(title, [f"Policy: {', '.join(details)}"])


def env(report: Findings, without: Collection[str] = ()) -> str:
    """The env of some rollouts, with its arguments but for those in ``without``."""
    facts = report.run["env"]
    arguments = ", ".join(
        f"{key}={value}" for key, value in facts["kwargs"].items() if key not in without
    )
    if not arguments or len(arguments) > _LONGEST_ARGUMENTS:
        return str(facts["name"])
    return f"{facts['name']} ({arguments})"


def policy(report: Findings) -> str:
    """The policy of some rollouts, with how it was run."""
    facts = report.run["policy"]
    return ", ".join([str(facts["name"]), *_policy_details(facts)])


def _policy_details(facts: Mapping[str, Any]) -> list[str]:
    is_agent = facts["kind"] == "agent"
    details = []
    if "path" in facts:
        details.append(facts["path"])
    if facts.get("ignores_deterministic"):
        details.append("run as it is, since it takes no deterministic=False")
    elif not facts["deterministic"]:
        details.append("stochastic")
    elif is_agent:
        details.append("deterministic")
    if is_agent and "noise_period" in facts:
        details.append(f"gSDE noise drawn {_how_often(facts['noise_period'])}")
    if is_agent and facts["normalized"]:
        details.append("observations normalised")
    elif is_agent:
        details.append("observations not normalised")
    elif facts.get("normalized_by_env"):
        details.append("observations normalised by the env, which it needs wherever it runs")
    return details


def _how_often(period: int) -> str:
    if period < 0:
        return "once in each episode"
    if period == 1:
        return "at every step"
    return f"at each start and every {period:,} steps"


def effort(report: Findings) -> str:
    """The episodes and the steps that a report took, and its seed."""
    episodes = counted(report.episodes, "episode")
    pilot = report.run.get("episodes_run", report.episodes) - report.episodes
    if pilot:
        episodes += f" (after a pilot of {pilot:,})"
    parts = [episodes]
    if report.transitions:
        parts.append(counted(report.transitions, "transition"))
    if report.seed is not None:
        parts.append(f"seed {report.seed}")
    return ", ".join(parts) + "."


def promise(report: Findings, confidence: float | None = None) -> str:
    """What is guaranteed, at ``confidence`` or else at the report's own."""
    level = percent(confidence or report.confidence)
    certificates = [item for signal in report.signals.values() for item in signal.certificates]
    if any(certificate.approximate for certificate in certificates):
        return (
            f"APPROXIMATE: these are bootstrap intervals at a nominal {level}, with no guarantee."
        )
    kind = "intervals" if report.request.side == "both" else "bounds"
    return f"All {kind} hold together with {level} confidence."
