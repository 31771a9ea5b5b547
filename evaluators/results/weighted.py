"""What a record holds of a weighted sample, beyond what it holds of any."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from evaluators.data.decisions import Course, Decisions
from evaluators.data.sample import CostSample
from mcp_gym import checks as check
from mcp_gym.aliases import Array, Bools, Ints

#: Makes an array ready for JSON.
Column = Callable[[Array], Any]


def plain_decisions(sample: CostSample, column: Column) -> dict[str, Any]:
    """What all the signals share. Nothing, if the sample is not weighted."""
    if sample.course is None:
        return {}
    decisions = sample.course.decisions
    return {
        "decisions": {
            "target": decisions.target,
            "max_ratio": decisions.max_ratio,
            "seed": decisions.seed,
            "pilot": column(np.flatnonzero(decisions.pilot)),
            "broken": column(np.flatnonzero(decisions.broken)),
            "counts": column(decisions.counts),
            "ratios": column(decisions.ratios),
        }
    }


def plain_course(sample: CostSample, column: Column) -> dict[str, Any]:
    if sample.course is None:
        return {}
    least, most = map(column, sample.course.ahead)
    paid = column(sample.course.paid)
    return {"course": {"least_ahead": least, "most_ahead": most, "paid": paid}}


def restored(sample: CostSample, own: dict[str, Any], shared: dict[str, Any]) -> CostSample:
    """``own`` is the record of this signal's sample, and ``shared`` that of the first signal's."""
    if "course" not in own and "decisions" not in shared:
        return sample
    course = own["course"]
    ahead = check.floats("ahead", [course["least_ahead"], course["most_ahead"]])  # null is NaN
    ahead = np.where(np.isnan(ahead), [[-math.inf], [math.inf]], ahead)
    decisions = _decisions(shared["decisions"], len(sample))
    return sample.weighted(Course(decisions, check.vector("paid", course["paid"]), ahead))


def _decisions(data: dict[str, Any], episodes: int) -> Decisions:
    max_ratio = math.inf if data["max_ratio"] is None else data["max_ratio"]
    counts = _whole("counts", data["counts"], len(data["ratios"]))
    decisions = Decisions(
        check.vector("ratios", data["ratios"]),
        counts,
        _marked("broken", data["broken"], episodes),
        _marked("pilot", data["pilot"], episodes),
        check.integer("seed", data["seed"], 0),
        check.number("max_ratio", max_ratio, "[1, inf]"),
        str(data["target"]),
    )
    if decisions.pilot.all():
        raise ValueError("its pilot leaves no episode to certify")
    with np.errstate(over="ignore", invalid="ignore"):
        check.finite("weights", decisions.weights)
    return decisions


def _marked(name: str, places: Any, episodes: int) -> Bools:
    marked = np.zeros(episodes, bool)
    marked[_whole(name, places, episodes - 1)] = True
    return marked


def _whole(name: str, values: Any, most: int) -> Ints:
    numbers = check.finite(name, values)
    if numbers.ndim != 1 or ((numbers % 1 != 0) | (numbers < 0) | (numbers > most)).any():
        raise ValueError(f"{name} must be whole numbers from 0 to {most:,}")
    return numbers.astype(np.int32)
