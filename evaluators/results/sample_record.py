"""The ``sample`` of each signal in a record, written and read.

What all the signals of a report share, such as the episodes' lengths, is stored once, in the first
signal's sample. Here that is called ``shared``.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from evaluators.data.assumptions import Assumption, Claim, Origin
from evaluators.data.decisions import Course, Decisions
from evaluators.data.sample import CostSample
from evaluators.data.tails import SubExponential
from evaluators.results.json_values import Column, Plain, read_bound, read_bounds, read_text
from mcp_gym import checks as check
from mcp_gym.aliases import Bools, Ints, Range


def plain_sample(sample: CostSample) -> Plain:
    """What is a signal's own."""
    plain = {
        "total_range": list(sample.total_range),
        "tail": sample.tail and asdict(sample.tail),
        "negated_reward": sample.negated_reward,
        "is_event": sample.is_event,
        "sharp_share": sample.sharp_share,
        "rounding": sample.rounding,
        "cap": sample.cap,
        "premises": [_plain_premise(premise) for premise in sample.premises],
        "totals": Column.of(sample.totals),
        "low": Column.of(sample.low),
        "high": Column.of(sample.high),
    }
    if sample.course is not None:
        plain["course"] = _plain_course(sample.course)
    return plain


def plain_shared(sample: CostSample) -> Plain:
    """What all the signals share."""
    plain = {
        "first_id": sample.ids.start,
        "look_share": sample.table.look_share,
        "anytime_share": sample.table.anytime_share,
        "lengths": Column.of(sample.lengths),
    }
    if sample.course is not None:
        plain["decisions"] = _plain_decisions(sample.course.decisions)
    return plain


def read_sample(own: Plain, shared: Plain, target: str) -> CostSample:
    """The sample that `plain_sample` and `plain_shared` describe."""
    tail = cap = None
    if own["tail"] is not None:
        tail = SubExponential(**own["tail"])
    if own["cap"] is not None:
        cap = check.number("cap", own["cap"])
    sample = CostSample.of(
        own["totals"],
        low=read_bounds("low", own["low"], -math.inf),
        high=read_bounds("high", own["high"], math.inf),
        lengths=shared["lengths"],
        first=check.integer("first_id", shared["first_id"], 0, check.MAX_EPISODES),
        total_range=_read_range(own["total_range"]),
        tail=tail,
        target=target,
        assumptions=[_read_premise(entry) for entry in own["premises"]],
        cap=cap,
        negated_reward=bool(own["negated_reward"]),
        is_event=bool(own["is_event"]),
        sharp_share=check.number("sharp_share", own["sharp_share"], "(0, 1]"),
        rounding=check.number("rounding", own["rounding"], "[0, inf)"),
    )
    # Either one without the other is damage. It must not be read as a sample with no weights.
    if "course" in own or "decisions" in shared:
        decisions = _read_decisions(shared["decisions"], len(sample))
        sample = sample.weighted(_read_course(own["course"], decisions))
    table = replace(
        sample.table,
        look_share=check.number("look_share", shared["look_share"], "(0, 1]"),
        anytime_share=check.number("anytime_share", shared["anytime_share"], "[0, 1)"),
    )
    return replace(sample, table=table)


def _plain_premise(premise: Assumption) -> Plain:
    return {
        "claim": premise.claim.value,
        "origin": premise.origin and premise.origin.value,
        "bounds": premise.bounds and list(premise.bounds),
        "detail": premise.detail,
    }


def _read_premise(entry: Plain) -> Assumption:
    origin = bounds = None
    if entry["origin"] is not None:
        origin = Origin(entry["origin"])
    if entry["bounds"] is not None:
        bounds = _read_range(entry["bounds"])
    return Assumption(Claim(entry["claim"]), origin, bounds, read_text(entry["detail"]))


def _read_range(ends: Sequence[object]) -> Range:
    low, high = ends
    return read_bound(low, -math.inf), read_bound(high, math.inf)


def _plain_course(course: Course) -> Plain:
    least_ahead, most_ahead = course.ahead
    return {
        "least_ahead": Column.of(least_ahead),
        "most_ahead": Column.of(most_ahead),
        "paid": Column.of(course.paid),
    }


def _read_course(entry: Plain, decisions: Decisions) -> Course:
    least_ahead = read_bounds("least_ahead", entry["least_ahead"], -math.inf)
    most_ahead = read_bounds("most_ahead", entry["most_ahead"], math.inf)
    paid = check.vector("paid", entry["paid"])
    return Course(decisions, paid, np.stack([least_ahead, most_ahead]))


def _plain_decisions(decisions: Decisions) -> Plain:
    return {
        "target": decisions.target,
        "max_ratio": decisions.max_ratio,
        "seed": decisions.seed,
        "pilot": Column.of(np.flatnonzero(decisions.pilot)),
        "broken": Column.of(np.flatnonzero(decisions.broken)),
        "counts": Column.of(decisions.counts),
        "ratios": Column.of(decisions.ratios),
    }


def _read_decisions(entry: Plain, episodes: int) -> Decisions:
    ratios = check.vector("ratios", entry["ratios"])
    max_ratio = read_bound(entry["max_ratio"], math.inf)
    decisions = Decisions(
        ratios=ratios,
        counts=_read_whole_numbers("counts", entry["counts"], most=len(ratios)),
        broken=_read_mask("broken", entry["broken"], episodes),
        pilot=_read_mask("pilot", entry["pilot"], episodes),
        seed=check.integer("seed", entry["seed"], 0),
        max_ratio=check.number("max_ratio", max_ratio, "[1, inf]"),
        target=str(entry["target"]),
    )
    if decisions.pilot.all():
        raise ValueError("its pilot leaves no episode to certify")
    with np.errstate(over="ignore", invalid="ignore"):
        check.finite("weights", decisions.weights)
    return decisions


def _read_mask(name: str, indices: object, episodes: int) -> Bools:
    """For each episode, whether it is among the stored ``indices``."""
    mask = np.zeros(episodes, bool)
    mask[_read_whole_numbers(name, indices, most=episodes - 1)] = True
    return mask


def _read_whole_numbers(name: str, values: object, most: int) -> Ints:
    numbers = check.finite(name, values)
    is_valid = (numbers % 1 == 0) & (numbers >= 0) & (numbers <= most)
    if numbers.ndim != 1 or not is_valid.all():
        raise ValueError(f"{name} must be whole numbers from 0 to {most:,}")
    return numbers.astype(np.int32)
