"""Refusing limits that cannot be what the user meant."""

import math
from collections.abc import Mapping

from evaluators.measures import Measure
from evaluators.measures.base import Levelled
from mcp_gym.aliases import Range


def refuse_low_level(measure: Measure) -> None:
    """Some fields write the worst 5% as level 0.05. Here that is nearly the mean."""
    if isinstance(measure, Levelled) and measure.level < 0.5:
        raise ValueError(
            f"there is a limit on {measure}, which reads the worst {100 * measure.tail:.10g}% of "
            f"episodes; for the worst {100 * measure.level:.10g}%, the level is {measure.tail:g} "
            f"({measure.name}:{measure.tail:g})"
        )


def refuse_unfailing(limits: Mapping[Measure, float], total_range: Range, negated: bool) -> None:
    """Refuse a limit that every cost in the range meets, so that a pass would say nothing.

    ``negated`` says that the cost is a negated reward.
    """
    for measure, limit in limits.items():
        least, most = (measure.limit(*total_range, upper) for upper in (False, True))
        if limit < most and not math.isclose(limit, most):
            continue
        meaning = "give a lower one"
        if negated and measure.in_cost_units and least <= -limit < most:
            meaning = (
                f"a cost is a negated reward, so for a return of at least {limit:.10g}, the limit "
                f"is {-limit:.10g}"
            )
        elif not measure.in_cost_units and most == 1 and 1 <= limit <= 100:
            meaning = f"it is a probability, so {limit:g}% is {limit / 100:g}"
        raise ValueError(
            f"the limit of {limit:.10g} on {measure} can never fail, since that is never above "
            f"{most + 0.0:.6g}; {meaning}"
        )
