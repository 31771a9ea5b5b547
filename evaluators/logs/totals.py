"""Logs with one number per episode, and what cannot be asked of them."""

from collections.abc import Callable, Sequence

import numpy as np

from evaluators.data.ranges import outside
from evaluators.data.sample import CostSample
from evaluators.logs.options import ONE_POLICY, Options
from mcp_gym.aliases import Bools, Floats, Ints


def require_whole_episodes(source: str, options: Options) -> None:
    """Refuse any option that needs the steps behind a total."""
    if options.gamma != 1:
        raise ValueError(
            f"gamma={options.gamma:g} (--gamma) cannot discount {source}, which holds one total an "
            "episode and not when each cost was paid; leave gamma out to certify the totals as "
            "logged, or give a step table"
        )
    if options.horizon != "episode":
        raise ValueError(
            f"horizon={options.horizon} (--horizon) cannot cut short {source}, which holds one "
            "total an episode; leave horizon out, or give a step table"
        )


def sample_of_totals(
    values: Floats,
    lengths: Ints | None,
    options: Options,
    *,
    negated: bool,
    words: str,
    trusted: Sequence[str],
    where: Callable[[int], str],
    rounding: float = 0.0,
    ended: Bools | None = None,
) -> CostSample:
    """``values`` are within ``rounding`` of the truth, and ``where`` names one in an error.

    An episode that has not ``ended``, where the log says, could cost anything in the range.
    """
    totals = 0.0 - values if negated else values + 0.0  # a copy, and without negative zeros
    total_range = options.declared.total_range
    beyond = outside(totals + rounding, totals - rounding, total_range)
    if beyond.any():
        index = int(beyond.argmax())
        raise ValueError(
            f"{where(index)}: the total cost {totals[index]:.10g} is outside total_range="
            f"{total_range} (--total-range); widen the range, and remember that a cost is a "
            "negated reward"
        )
    np.clip(totals, *total_range, out=totals)
    low = high = None
    if ended is not None:
        low, high = (np.where(ended, totals, end) for end in total_range)
    sample = CostSample.of(
        totals,
        low,
        high,
        lengths=lengths,
        target=words,
        assumptions=(ONE_POLICY, *trusted),
        negated_reward=negated,
        rounding=rounding,
    )
    return options.declared.apply(sample)
