"""What a user declares about costs, validated once for rollouts, logs and bare totals."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from evaluators.data.assumptions import Assumption, Claim, Origin
from evaluators.data.ranges import WHOLE_LINE, outside, remedy_for_range
from evaluators.data.sample import CostSample
from evaluators.data.tails import NoisyCosts, SubExponential
from evaluators.data.target import Target
from mcp_gym import checks as check
from mcp_gym.aliases import Floats, Range
from mcp_gym.remainders import Remainder, StepRange


def checked_horizon(horizon: object, gamma: float) -> int | str | None:
    """Return a number of steps, ``"episode"``, or None for an infinite horizon."""
    if horizon is None:
        return "episode" if gamma == 1 else None
    if isinstance(horizon, str):
        return check.choice("horizon (unless a number of steps)", horizon, ["episode"])
    return check.integer("horizon", horizon, most=check.MAX_STEPS)


@dataclass(frozen=True)
class Declarations:
    """Ranges, a tail and a cap. Build one with `Declarations.of`."""

    cost_range: Range = WHOLE_LINE
    total_range: Range = WHOLE_LINE
    tail: SubExponential | NoisyCosts | None = None
    cap: float | None = None

    @classmethod
    def of(
        cls,
        cost_range: object = None,
        total_range: object = None,
        tail: object = None,
        cap: object = None,
    ) -> "Declarations":
        """Validate the user's arguments."""
        if not isinstance(tail, SubExponential | NoisyCosts | None):
            raise TypeError(f"tail must be SubGaussian, SubExponential or NoisyCosts, got {tail!r}")
        step_range = check.interval("cost_range", cost_range)
        if isinstance(tail, NoisyCosts) and step_range != WHOLE_LINE:
            raise ValueError("give cost_range or tail=NoisyCosts(...), not both")
        return cls(
            cost_range=step_range,
            total_range=check.interval("total_range", total_range),
            tail=tail,
            cap=None if cap is None else check.number("cap", cap),
        )

    @property
    def premises(self) -> tuple[Assumption, ...]:
        """The declarations that a certificate rests on. A cap is none: it changes the target."""
        found = []
        if self.cost_range != WHOLE_LINE:
            found.append(Assumption(Claim.STEP_RANGE, Origin.DECLARED, self.cost_range))
        if self.total_range != WHOLE_LINE:
            found.append(Assumption(Claim.TOTAL_RANGE, Origin.DECLARED, self.total_range))
        if self.tail is not None:
            claim = Claim.STEP_TAIL if isinstance(self.tail, NoisyCosts) else Claim.TOTAL_TAIL
            found.append(Assumption(claim, Origin.DECLARED, detail=str(self.tail)))
        return tuple(found)

    def steps(self, known: StepRange | None = None) -> StepRange:
        """The range of a step's cost: what was declared, within what is ``known``."""
        can_end = known is None or known.ending is not None
        if isinstance(self.tail, NoisyCosts):
            # What is known bounds the costs themselves, and here only their means have a range.
            return StepRange.declared(self.tail.means, can_end)
        if known is None:
            return StepRange.declared(self.cost_range, can_end)
        going = _overlap(known.going, self.cost_range)
        if known.ending is None:
            return StepRange(going, None)
        return StepRange(going, _overlap(known.ending, self.cost_range))

    def target(
        self, remainder: Remainder, words: str, others: Iterable[Assumption] = (), *, negated: bool
    ) -> Target:
        """The target under these declarations, and any ``others``."""
        return Target(
            remainder,
            words,
            premises=(*self.premises, *others),
            declared_range=self.total_range,
            tail=self.tail,
            cap=self.cap,
            negated_reward=negated,
        )

    def apply(self, sample: CostSample) -> CostSample:
        """Add these declarations to a sample of whole totals."""
        if isinstance(self.tail, NoisyCosts) or self.cost_range != WHOLE_LINE:
            name = "tail=NoisyCosts(...)" if self.tail else "cost_range"
            raise ValueError(
                f"{name} describes single steps, but only totals are given; declare total_range, "
                "or a SubGaussian or SubExponential tail for the total"
            )
        premises = tuple(dict.fromkeys([*sample.premises, *self.premises]))  # each only once
        tail = self.tail or sample.tail
        sample = replace(sample.within(self.total_range), tail=tail, premises=premises)
        if self.cap is None or self.cap == sample.cap:
            return sample
        return sample.capped(self.cap)


def first_bad_cost(
    costs: Floats, cost_range: Range, is_reward: bool = True
) -> tuple[int, str] | None:
    """The index of the first cost that is not finite or not in range, and what is wrong."""
    bad = ~np.isfinite(costs) | outside(costs, costs, cost_range)
    if not bad.any():
        return None
    index = int(bad.argmax())
    value = float(costs[index])
    if not math.isfinite(value):
        return index, f"the cost is {value}; costs must be finite"
    remedy = remedy_for_range("reward_range", cost_range, is_reward)
    return index, f"the cost {value:.10g} is outside cost_range={cost_range}{remedy}"


def _overlap(known: Range, declared: Range) -> Range:
    """The common part; a declaration that misses the known range is caught when a step pays."""
    low = max(known[0], declared[0])
    high = min(known[1], declared[1])
    return (low, high) if low <= high else known
