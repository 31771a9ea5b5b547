"""Refusing limits that cannot be what the user meant, or that can never be met."""

import math
import warnings

from evaluators.data.sample import CostSample, Kind
from evaluators.data.target import Target
from evaluators.inference.certificates import Certificate
from evaluators.inference.certifier import is_clippable
from evaluators.inference.request import Request
from evaluators.measures import Measure
from evaluators.measures.base import Levelled
from mcp_gym.aliases import Range

_USUAL_CLIP = 0.005


def possible_values(measure: Measure, total_range: Range) -> Range:
    """The least and the most that a measure can be, for any law of totals within the range."""
    return measure.limit(*total_range, False), measure.limit(*total_range, True)


def refuse_low_level(measure: Measure) -> None:
    """Some fields write the worst 5% as level 0.05. Here that is nearly the mean."""
    if isinstance(measure, Levelled) and measure.level < 0.5:
        share = measure.worst_share
        raise ValueError(
            f"there is a limit on {measure}, which reads the worst {100 * share:.10g}% of "
            f"episodes; for the worst {100 * measure.level:.10g}%, the level is {share:g} "
            f"({measure.name}:{share:g})"
        )


def refuse_unfailing(request: Request, total_range: Range) -> None:
    """Refuse a limit that every cost in the range meets, so that a pass would say nothing."""
    for measure, limit in request.limits.items():
        least, most = possible_values(measure, total_range)
        if measure in request.at_least:
            if limit <= least:
                raise ValueError(f"at least {limit:g} can never fail, since it is a probability")
        elif limit >= most or math.isclose(limit, most):
            raise ValueError(_never_fails(request.kind, measure, limit, least, most))


def _never_fails(kind: Kind, measure: Measure, limit: float, least: float, most: float) -> str:
    """The refusal, with the likeliest mistake: a return's sign, or a percentage for a share."""
    message = (
        f"the limit of {limit + 0.0:.10g} on {measure} can never fail, since that is never above "
        f"{most + 0.0:.6g}"
    )
    if kind is Kind.RETURN and measure.in_cost_units:
        message += f" as a cost, or below {0.0 - most:.6g} as a return"
        if least <= -limit < most:
            return (
                f"{message}; a cost is a negated reward, so for a return of at least {limit:.10g}, "
                f"the limit is {-limit:.10g}, or use at_least (--at-least {measure.key}={limit:g})"
            )
    elif not measure.in_cost_units and most == 1 and 1 <= limit <= 100:
        return f"{message}; it is a probability, so {limit:g}% is {limit / 100:g}"
    return f"{message}; give a stricter one"


def refuse_doubtful_sign(found: Certificate, limit: float, sample: CostSample) -> None:
    """Refuse a limit on a negated return that seems to be meant for the return itself.

    With no known range, only the sample can show that: every return is positive, so a cost under a
    positive limit says nothing. Refusing takes away a pass, and so cannot make one wrong.
    """
    passes_either_way = found.high <= -limit
    if limit > 0 and sample.totals.max() < 0 and not passes_either_way:
        key = found.measure.key
        raise ValueError(
            f"the limit of {limit:g} on {found.measure} is for a cost, the negated return, so it "
            f"asks only for a return of {-limit:g}, and every return here is positive. Say which "
            f"you mean with at_least (--at-least {key}={limit:g}, or {key}={-limit:g})"
        )


def refuse_hopeless(request: Request, target: Target, width: float | None = None) -> None:
    """Say, before any rollout, that a limit can never pass or a width never be reached."""
    if request.limits and request.method == "bootstrap":
        raise ValueError("method='bootstrap' is approximate, so an audit with it can never pass")
    if width:
        side = request.side
        futile = f"width={width} can never be reached"
    else:
        side = "upper"
        futile = "its limit can never pass"
    for measure in request.limits or request.measures:
        if not request.can_bound(measure, target, side):
            raise ValueError(
                f"{measure} has no finite bound, so {futile}; {_remedy(request, measure)}"
            )
        # Only a warning: the audit will fail, which is the true answer.
        least, _ = possible_values(measure, target.capped_range)
        if measure not in request.at_least and request.limits.get(measure, math.inf) < least:
            warnings.warn(
                f"the limit on {measure} can never pass, since it is always at least "
                f"{least:.6g}; remember that a cost is a negated reward",
                stacklevel=4,
            )


def clip_remedy(measure: Measure) -> str:
    """Suggest a share to clip that leaves nine tenths of the measure's tail as it is."""
    share = min(_USUAL_CLIP, measure.share / 10)
    return f"clip the rarest totals with clip={share:g} (--clip)"


def _remedy(request: Request, measure: Measure) -> str:
    remedy = (
        "set a cap (--cap), or declare total_range (--total-range), cost_range (--cost-range, with "
        "a horizon if gamma is 1) or a tail (--sub-gaussian)"
    )
    if request.kind is Kind.RETURN:
        remedy = f"set a floor under the return (--floor), {remedy}"
    if is_clippable(measure):
        remedy = f"{clip_remedy(measure)}, {remedy}"
    return remedy
