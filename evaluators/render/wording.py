"""What a report says in words, shared by the terminal, the notebook and the page."""

import math
from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

import numpy as np

from evaluators.data.assumptions import Claim
from evaluators.data.ranges import WHOLE_LINE, span
from evaluators.data.sample import CostSample
from evaluators.inference.certificates import SIDES, Certificate, Verdict, WidthParts
from evaluators.inference.gaps import Cause, Gap
from evaluators.inference.gaps import gaps as find_gaps
from evaluators.measures import CVaR, Mean, VaR
from evaluators.measures.base import Levelled
from evaluators.render.collection import described
from evaluators.results.findings import Findings
from mcp_gym.aliases import Ints


def number(value: float, digits: int = 4, rounding: str = ROUND_HALF_EVEN) -> str:
    if not math.isfinite(value):
        return str(value)
    # Digits beyond the tenth are floating-point padding.
    rounded = Context(digits, rounding).create_decimal(Decimal(f"{value:.10g}"))
    return f"{float(rounded) + 0.0:.{max(digits, 7)}g}"


def interval(estimate: float, low: float, high: float) -> list[str]:
    """The three numbers, with bounds rounded outward to digits that show the width."""
    size, width, digits = abs(estimate), high - low, 4
    if 1e-9 * size < width < size:
        digits = min(max(math.ceil(math.log10(size / width)) + 2, 4), 9)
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
    if "env" not in report.run:
        return str(report.run.get("file", {}).get("path", "Given episodes"))
    policy, env = report.run["policy"], report.run["env"]
    arguments = ", ".join(f"{key}={value}" for key, value in env["kwargs"].items())
    where = env["name"] + (f" ({arguments})" if 0 < len(arguments) <= 80 else "")
    if policy["kind"] == "none":
        return str(where)
    details = [policy["path"]] if "path" in policy else []
    if policy["kind"] == "agent":
        details.append("deterministic" if policy["deterministic"] else "stochastic")
        if "noise_period" in policy:
            details.append(f"gSDE noise drawn {_how_often(policy['noise_period'])}")
        details.append("observations " + "not " * (not policy["normalized"]) + "normalised")
    return f"{where} under {policy['name']}" + (f" ({', '.join(details)})" if details else "")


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
    if any(certificate.approximate for certificate in report):
        return (
            f"APPROXIMATE: these are bootstrap intervals at a nominal {level}, with no guarantee."
        )
    kind = {"both": "intervals", "upper": "upper bounds", "lower": "lower bounds"}[
        report.request.side
    ]
    return f"All {kind} hold together with {level} confidence."


def verdict(report: Findings) -> str:
    """The answer to the limits in a sentence, or nothing if there are none."""
    if report.verdict is None:
        return ""
    clauses = []
    for measure, limit in report.request.limits.items():
        found = report[measure]
        _, low, high = interval(found.estimate, found.low, found.high)
        if found.verdict(limit) is report.verdict:
            clauses.append(
                {
                    Verdict.PASS: f"{measure} is at most {high}, within its limit of {limit:.10g}",
                    Verdict.FAIL: f"{measure} is at least {low}, above its limit of {limit:.10g}",
                    Verdict.INCONCLUSIVE: f"{measure} is between {low} and {high}, "
                    f"and its limit is {limit:.10g}",
                }[report.verdict]
            )
    cap = report.sample.cap
    sentence = "" if cap is None else f"With costs capped at {cap:g}, "
    sentence += "; ".join(clauses) + "."
    if report.more_episodes:
        more, total = report.more_episodes, report.episodes + report.more_episodes
        return f"{sentence} About {more:,} more episodes ({total:,} in all) should settle it."
    if report.verdict is Verdict.INCONCLUSIVE:
        return f"{sentence} More episodes alone are unlikely to settle it."
    return sentence


def as_return(report: Findings) -> str:
    """The main results with their sign changed, when the cost is a negated reward."""
    kinds = {type(found.measure): found for found in reversed(report.certificates)}
    chosen = [kinds.get(Mean), kinds.get(CVaR) or kinds.get(VaR)]
    clauses = []
    for found in filter(None, chosen if report.sample.negated_reward else []):
        estimate, low, high = interval(-found.estimate, -found.high, -found.low)
        bounds = [f"at least {low}"] * math.isfinite(found.high) + [
            f"at most {high}"
        ] * math.isfinite(found.low)
        tail = percent(found.measure.share)
        what = {
            Mean: "the mean return is",
            CVaR: f"the worst {tail} of episodes average a return of",
            VaR: f"all but {tail} of episodes reach a return of",
        }[type(found.measure)]
        clauses.append(f"{what} {estimate}" + (f" ({', '.join(bounds)})" if bounds else ""))
    cap = report.sample.cap
    floor = "" if cap is None else f", counting any below {0.0 - cap:g} as {0.0 - cap:g}"
    return f"As returns{floor}: {'; '.join(clauses)}." if clauses else ""


def ordered(report: Findings) -> list[Certificate]:
    """The certificates, led by those that say most."""
    sides = SIDES[report.request.side]
    return sorted(report, key=lambda c: sum(math.isinf(c.high if up else c.low) for up in sides))


def assumptions(report: Findings) -> list[str]:
    sample = report.sample
    said = list(sample.assumptions)
    if report.collection is not None:
        said.insert(0, described(report.collection, report.used_workers))
    elif "env" in report.run:
        said.insert(0, "It was not checked that the env's copies are alike and forget on reset.")
    if sample.total_range == WHOLE_LINE:
        if sample.tail is None:
            said.append("No range is known for the cost.")
    elif not any(
        premise.claim is Claim.TOTAL_RANGE and premise.bounds == sample.total_range
        for premise in sample.premises
    ):
        said.append(f"So the certified total is {span(sample.total_range)}.")
    return said


def remarks(report: Findings) -> list[str]:
    """Everything that a reader should know beyond the numbers."""
    sample, said = report.sample, list(gaps(report))
    for measure in report.request.measures:
        if isinstance(measure, Levelled) and measure.level < 0.5:
            said.append(
                f"{measure} covers the worst {percent(measure.tail)} of episodes. For the worst "
                f"{percent(measure.level)}, use level {measure.tail:g}."
            )
    if sample.table.look_share < 1 and "env" not in report.run:
        said.append(
            "The run chose when to stop by looking at its episodes; the bounds pay for that."
        )
    if sample.cap is not None:
        reached = np.count_nonzero(sample.totals >= sample.cap)
        said.append(
            f"{reached:,} of {len(sample):,} episodes reached the cap. The certificates say "
            "nothing of how far beyond it an episode can go."
        )
    if sample.sharp_share < 1:
        said.append(
            f"Episodes were cut short once they could not be among the worst "
            f"{percent(sample.sharp_share)}, so this sample says little about the others."
        )
    if sample.unfinished:
        said.append(
            f"{sample.unfinished:,} of {len(sample):,} episodes were stopped unfinished; the "
            "intervals allow for anything that they might still have cost."
        )
        if any(part.truncation > part.sampling + part.unseen for part in report.widths.values()):
            said[-1] += (
                " That makes up most of a width. To certify episodes as the env ends them, pass "
                "horizon='episode' (--horizon episode)."
            )
    return said


def gaps(report: Findings) -> Iterator[str]:
    """Why bounds are infinite or no better than the range, and what would help."""
    measures_by_remark: dict[tuple[str, str], list[str]] = {}
    for gap in find_gaps(report, report.sample, report.request):
        if gap.cause is Cause.ESTIMATE_AT_THE_END and not gap.upper:
            continue  # a measure at its best needs no remark
        side = "upper" if gap.upper else "lower"
        state = "infinite" if gap.infinite else "no better than the range"
        remark = (side, f"{state}: {_explained(gap)}")
        measures_by_remark.setdefault(remark, []).append(str(gap.measure))
    for (side, explanation), names in measures_by_remark.items():
        yield f"The {side} bound on {listed(names)} is {explanation}"


def listed(names: Sequence[str]) -> str:
    """Names as "a, b and c"."""
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def _explained(gap: Gap) -> str:
    if gap.cause is Cause.TOO_FEW_FOR_THE_LEVEL:
        assert isinstance(gap.measure, Levelled)
        name, level = type(gap.measure).__name__, gap.measure.level
        return f"{name} at {level:g} needs at least {gap.episodes:,} episodes."
    if gap.cause is Cause.UNFINISHED_EPISODES:
        return (
            f"{gap.episodes:,} episodes were stopped unfinished, and could have come to anything. "
            "Declare cost_range (--cost-range), let them run longer, or set a horizon (--horizon)."
        )
    if gap.cause is Cause.NO_RANGE and gap.upper:
        return (
            "nothing limits how bad an unseen episode can be. Declare total_range (--total-range), "
            "cost_range with a horizon or a discount (--cost-range, --horizon), or a tail "
            "(--sub-gaussian). Or set a cap (--cap), so that any worse episode counts as the cap. "
            "VaR and Exceedance (--measure exceedance:COST) need none of these."
        )
    if gap.cause is Cause.NO_RANGE:
        return "nothing limits how good an unseen episode can be. Give a range a finite low end."
    if gap.cause is Cause.ESTIMATE_AT_THE_END:
        return "the estimate itself is at that end."
    return "too few episodes fall clear of that end to rule it out. More episodes may help."
