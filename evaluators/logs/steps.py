"""Logged steps, summed into one interval per episode."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from evaluators.declarations import first_bad_cost
from evaluators.logs.options import ONE_POLICY, Options
from evaluators.sample import WHOLE_LINE, CostSample
from evaluators.target import describe
from mcp_gym._types import Array, Bools, Floats, Ints
from mcp_gym.remainders import Remainder, StepRange

_BLOCK = 1 << 16  # rows at a time, so that temporary arrays stay in the cache
_TERMINATION = StepRange(going=(0.0, 0.0), ending=(1.0, 1.0))
_ANY_ENDING = "Every termination costs 1, a success as much as a failure."
_WHOLE = (
    "The log has no terminated or truncated flags, so each logged episode is taken to be whole "
    "(taken on trust)."
)


@dataclass(frozen=True)
class Steps:
    """Steps in any order.

    Attributes
    ----------
    values, codes, ages
        For each step: its cost or reward, its episode from 0, and the steps before it there.
    lengths
        The number of steps in each episode.
    where
        Names a step in an error.
    terminated, over
        Which episodes are known to have terminated, and to have ended in any way. None if the
        log has no flags.
    """

    values: Array
    codes: Ints
    ages: Ints
    lengths: Ints
    where: Callable[[int], str]
    terminated: Bools | None = None
    over: Bools | None = None

    def flagged(self, **ends: Bools) -> "Steps":
        """With each episode's ``terminated``, ``truncated`` and ``done``, as far as logged."""
        if not ends:
            return self
        terminated = ends.get("terminated", np.zeros(len(self.lengths), bool))
        if "terminated" not in ends and {"done", "truncated"} <= set(ends):
            terminated = ends["done"] & ~ends["truncated"]  # alone, done may be a time limit
        return replace(self, terminated=terminated, over=np.any([*ends.values()], axis=0))


def blocks(size: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, size, _BLOCK))


def sample_of_steps(
    steps: Steps, options: Options, noun: str, negated: bool, trusted: tuple[str, ...]
) -> CostSample:
    """``noun`` says what a step costs, and ``trusted`` what else the reader assumed."""
    declared, horizon = options.declared, options.horizon
    ended, known = steps.over if horizon == "episode" else steps.terminated, None
    if ended is None:
        ended = np.full(len(steps.lengths), horizon == "episode")
        trusted += (_WHOLE,) * (horizon == "episode")
    if options.cost == "termination":
        known, trusted = _TERMINATION, (*trusted, _ANY_ENDING)
    most = horizon if isinstance(horizon, int) else math.inf
    remainder = Remainder(options.gamma, most, declared.steps(known))
    words = describe(noun, options.gamma, horizon)
    target = declared.target(remainder, words, (ONE_POLICY, *trusted), negated=negated)
    lengths = np.minimum(steps.lengths, most).astype(np.int32)
    return target.sample(_sums(steps, options, negated, int(lengths.max())), lengths, ended)


def _sums(steps: Steps, options: Options, negated: bool, counted: int) -> Floats:
    """Each episode's discounted cost over its first ``counted`` steps."""
    cost_range = options.declared.cost_range
    discounts = np.append(options.gamma ** np.arange(counted, dtype=np.float64), 0.0)
    sums = np.zeros(len(steps.lengths))
    for block in blocks(len(steps.codes)):
        costs = np.multiply(steps.values[block], -1.0 if negated else 1.0, dtype=np.float64)
        if bad := first_bad_cost(costs, cost_range):
            raise ValueError(f"{steps.where(block.start + bad[0])}: {bad[1]}")
        if cost_range != WHOLE_LINE:
            np.clip(costs, *cost_range, out=costs)  # single precision can round past an end
        costs *= discounts.take(steps.ages[block], mode="clip")
        with np.errstate(over="ignore", invalid="ignore"):  # CostSample refuses what overflowed
            np.add.at(sums, steps.codes[block], costs)
    return sums
