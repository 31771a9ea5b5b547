"""A sample from one logged number for each episode."""

from collections.abc import Callable, Sequence

import numpy as np

from evaluators.data.declarations import Declarations
from evaluators.data.ranges import outside, remedy_for_range
from evaluators.data.sample import CostSample
from mcp_gym.aliases import Bools, Floats, Ints

#: The first assumption of every sample that comes from a log.
ONE_POLICY = (
    "The logged episodes are independent runs of one fixed policy, and none was left out or "
    "chosen for its outcome (taken on trust)."
)


def sample_of_totals(
    values: Floats,
    declared: Declarations,
    *,
    negated: bool,
    lengths: Ints | None,
    words: str,
    assumptions: Sequence[str],
    where: Callable[[int], str],
    rounding: float = 0.0,
    ended: Bools | None = None,
) -> CostSample:
    """The sample of some logged totals, which must lie in the declared range.

    Parameters
    ----------
    negated
        Whether ``values`` are returns, and so are negated to give costs.
    words
        What a report calls the totals.
    where
        Names an episode in an error.
    rounding
        The most by which the logger's rounding moved a value.
    ended
        The episodes that were seen to their end. Any other could cost anything in the range.
    """
    totals = 0.0 - values if negated else 0.0 + values  # a copy, and without negative zeros
    least, most = declared.total_range
    is_outside = outside(totals + rounding, totals - rounding, declared.total_range)
    if is_outside.any():
        episode = int(is_outside.argmax())
        remedy = remedy_for_range("return_range", declared.total_range, is_reward=negated)
        raise ValueError(
            f"{where(episode)}: the total cost {totals[episode]:.10g} is outside total_range="
            f"{declared.total_range}{remedy}"
        )
    np.clip(totals, least, most, out=totals)  # rounding may have taken a total just outside
    low = high = None
    if ended is not None:
        low = np.where(ended, totals, least)
        high = np.where(ended, totals, most)
    sample = CostSample.of(
        totals,
        low,
        high,
        lengths=lengths,
        target=words,
        assumptions=(ONE_POLICY, *assumptions),
        negated_reward=negated,
        rounding=rounding,
    )
    return declared.apply(sample)
