"""Tests that logged ratios could be true ones. They refuse a log, and certify nothing.

Whatever came before it, a true ratio averages at most 1, and exactly 1 if the behaviour policy can
take every action that the target can. So a gambler who bets on the ratios cannot expect to gain,
and multiplies their wealth by K with a chance of at most 1/K.

Proof: docs/off-policy.md, "The checks".
"""

import math

import numpy as np
from scipy.special import logsumexp

from evaluators.data.decisions import RATIO_ROUNDING
from mcp_gym.aliases import Floats, Ints

#: The most that the chance can be of each test refusing a true log.
FALSE_ALARM = 1e-8
#: The shares of their wealth that the gambler may risk on a step.
_STAKES = 0.75 * 0.5 ** np.arange(12)


def most_weight(count: int) -> float:
    """What none of this many ratios, or running products of them, should ever reach."""
    return count / FALSE_ALARM


def average_too_high(ratios: Floats, ages: Ints) -> bool:
    """Whether the ratios are shown to average over 1. ``ages`` numbers each episode's steps."""
    return _wins(ratios / (1 + RATIO_ROUNDING) - 1, ages)


def average_too_low(ratios: Floats, ages: Ints, ratio_limit: float) -> bool:
    """Whether ratios that never pass ``ratio_limit`` are shown to average under 1."""
    fair = 1 - RATIO_ROUNDING
    return _wins((fair - ratios) / (ratio_limit - fair), ages)


def _wins(gains: Floats, ages: Ints) -> bool:
    """Whether bets with these gains, none under −1, did too well to have been fair.

    Half the wealth is bet on every step. The other half is divided among the steps of each age,
    since a fault at one age may be lost among the others.
    """
    # A row for each stake. A column for each age, and then one for all the steps.
    by_age = np.array([np.bincount(ages, np.log1p(stake * gains)) for stake in _STAKES])
    log_growth = np.column_stack([by_age, by_age.sum(axis=1)])
    numbers = np.arange(1.0, by_age.shape[1] + 1)
    age_shares = 1 / (numbers * (numbers + 1))  # these add up to under 1
    wealth_shares = np.append(age_shares, 1.0) / (2 * len(_STAKES))
    log_wealth = logsumexp(log_growth + np.log(wealth_shares))
    return bool(log_wealth >= -math.log(FALSE_ALARM))
