"""Numbers and a report's heading in words, shared by the terminal, the notebook and the page."""

import math
from collections.abc import Collection, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

import numpy as np

from evaluators.data.sample import CostSample
from evaluators.inference.certificates import Certificate, WidthParts
from evaluators.results.findings import Findings
from mcp_gym.aliases import Ints


def number(value: float, digits: int = 4, rounding: str = ROUND_HALF_EVEN) -> str:
    if not math.isfinite(value):
        return str(value)
    # Digits beyond the tenth are floating-point padding.
    rounded = Context(digits, rounding).create_decimal(Decimal(f"{value:.10g}"))
    return f"{float(rounded) + 0.0:.{max(digits, 7)}g}"


def interval(estimate: float, low: float, high: float, digits: int = 4) -> list[str]:
    """The three numbers, with bounds rounded outward to at least ``digits`` that show the width."""
    size, width = abs(estimate), high - low
    if 1e-9 * size < width < size:
        digits = min(max(math.ceil(math.log10(size / width)) + 2, digits), 9)
    sides = ((estimate, ROUND_HALF_EVEN), (low, ROUND_FLOOR), (high, ROUND_CEILING))
    return [number(value, digits, rounding) for value, rounding in sides]


def parts(found: Certificate, widths: WidthParts) -> list[str]:
    """The parts of a width, with 0 for mere floating-point padding."""
    padding = 1e-9 * abs(found.estimate)
    return [number(part if part > padding else 0.0, 2) for part in widths]


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def worst(sample: CostSample, count: int) -> Ints:
    """The indices of the worst episodes, worst first."""
    count = min(count, len(sample))
    least = np.partition(sample.totals, -count)[-count]
    candidates = np.flatnonzero(sample.totals >= least)
    return candidates[np.argsort(-sample.totals[candidates], kind="stable")[:count]]


def subject(report: Findings) -> str:
    """What was judged."""
    if (course := report.sample.course) is not None:
        log = report.run.get("file", {}).get("path", "another's log")
        return f"The target policy ({course.decisions.target}), judged from {log}"
    if "env" not in report.run:
        return str(report.run.get("file", {}).get("path", "Given episodes"))
    if report.run["policy"]["kind"] == "none":
        return env(report)
    return f"{env(report)} under {policy(report)}"


def env(report: Findings, without: Collection[str] = ()) -> str:
    """The env of some rollouts, with its arguments but for those in ``without``."""
    facts = report.run["env"]
    shown = (f"{key}={value}" for key, value in facts["kwargs"].items() if key not in without)
    arguments = ", ".join(shown)
    return str(facts["name"]) + (f" ({arguments})" if 0 < len(arguments) <= 80 else "")


def policy(report: Findings) -> str:
    """The policy of some rollouts, with how it was run."""
    facts = report.run["policy"]
    details = [facts["path"]] if "path" in facts else []
    if facts["kind"] == "agent" or not facts["deterministic"]:
        details.append("deterministic" if facts["deterministic"] else "stochastic")
    if facts["kind"] == "agent":
        if "noise_period" in facts:
            details.append(f"gSDE noise drawn {_how_often(facts['noise_period'])}")
        details.append("observations " + "not " * (not facts["normalized"]) + "normalised")
    return str(facts["name"]) + (f" ({', '.join(details)})" if details else "")


def _how_often(period: int) -> str:
    if period < 0:
        return "once in each episode"
    return "at every step" if period == 1 else f"at each start and every {period:,} steps"


def effort(report: Findings) -> str:
    parts = [f"{report.episodes:,} episodes"]
    if extra := report.run.get("episodes_run", report.episodes) - report.episodes:
        parts[0] += f" after a pilot of {extra:,}"
    parts += [f"{report.transitions:,} transitions"] * bool(report.transitions)
    parts += [f"seed {report.seed}"] * (report.seed is not None)
    return ", ".join(parts) + "."


def promise(report: Findings, confidence: float | None = None) -> str:
    level = percent(confidence or report.confidence)
    if any(
        found.approximate for signal in report.signals.values() for found in signal.certificates
    ):
        return (
            f"APPROXIMATE: these are bootstrap intervals at a nominal {level}, with no guarantee."
        )
    kind = "intervals" if report.request.side == "both" else "bounds"
    return f"All {kind} hold together with {level} confidence."


def listed(names: Sequence[str]) -> str:
    """Names as "a, b and c"."""
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def some(names: Sequence[str], most: int = 4) -> str:
    """As `listed`, but a long list ends with a count of the rest."""
    if len(names) <= most:
        return listed(names)
    return listed([*names[: most - 1], f"{len(names) - most + 1:,} others"])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
