"""`Weighing`: what turns a behaviour policy's samples into evidence on a target policy."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from evaluators.bounds.off_policy.loops import running_sums
from evaluators.data.assumptions import Assumption
from evaluators.data.decisions import Course, Decisions, ages_of, first_steps
from evaluators.data.sample import CostSample
from evaluators.data.target import Target
from evaluators.logs.fields import Fields
from evaluators.logs.off_policy import OffPolicy
from evaluators.logs.ratios import RatioReader
from mcp_gym.aliases import Bools, Floats, Ints

_PILOT_DIVISOR, _LARGEST_PILOT = 10, 10_000

_EXACT = (
    "The behaviour policy ({}) really drew each action with that probability, given all that it "
    "went by; the probabilities were not estimated afterwards or rounded (taken on trust)."
)
_TARGET = (
    "The target ({}) was not trained, tuned or chosen on these episodes, and any declared range "
    "holds for its episodes too (taken on trust)."
)
_MAX_RATIO = (
    "In any situation, the target is at most {:.10g} times as likely as the behaviour policy to "
    "take any action, and so takes none that the behaviour policy never does (declared)."
)
_ONE_DECISION = (
    "Each row's probabilities are those of all that was decided in its episode, which counts as "
    "one action for any max_ratio (taken on trust)."
)
_CUTS = (
    "An unfinished episode that is marked as truncated, or is as long as any, was cut by a rule "
    "that saw only its own past, such as a time limit. No episode was cut for what happened in "
    "another (taken on trust)."
)


@dataclass(frozen=True)
class Weighing:
    """``rows`` are the log's rows behind the ``decisions``. ``trusted`` is what they assume."""

    rows: Ints
    decisions: Decisions
    trusted: tuple[str, ...]

    @classmethod
    def of(
        cls,
        fields: Fields,
        asked: OffPolicy,
        codes: Ints,
        ages: Ints,
        counts: Ints,
        broken: Bools,
        where: Callable[[int], str],
    ) -> "Weighing":
        """``codes`` and ``ages`` place each row, and ``counts`` are the steps that count."""
        counted = np.flatnonzero(ages < counts[codes])
        rows = np.empty(len(counted), np.intp)
        rows[first_steps(counts)[codes[counted]] + ages[counted]] = counted
        ratios, behaviour, target = RatioReader(fields, asked, rows, counts, where).read()
        pilot = _pilot(len(counts), asked.seed)
        decisions = Decisions(ratios, counts, broken, pilot, asked.seed, asked.max_ratio, target)
        return cls(rows, decisions, tuple(_trusted(behaviour, target, asked.max_ratio)))

    def of_totals(self, sample: CostSample) -> CostSample:
        """For episodes of one row each."""
        if self.decisions.max_ratio < math.inf and sample.lengths.max() > 1:
            raise ValueError(
                "max_ratio (--max-ratio) is for one decision, but each row is an episode of "
                "several steps, whose ratios multiply; leave it out, or give a row for each step"
            )
        sample = replace(sample, premises=(*sample.premises, Assumption.stated(_ONE_DECISION)))
        return self._weighted(sample, sample.totals, np.array([[-math.inf], [math.inf]]))

    def of_sums(self, sample: CostSample, target: Target, costs: Floats) -> CostSample:
        """``costs`` are what each row paid, before discounting."""
        counts = self.decisions.counts
        discounts = target.remainder.gamma ** np.arange(counts.max(), dtype=np.float64)
        paid = running_sums(counts, discounts[ages_of(counts)] * costs[self.rows])
        return self._weighted(sample, paid, self._ahead(target))

    def of_event(self, sample: CostSample, target: Target, settles: Bools) -> CostSample:
        """``settles`` marks the rows that make the event sure, whatever follows."""
        so_far = running_sums(self.decisions.counts, settles[self.rows].astype(np.float64))
        return self._weighted(sample, np.minimum(so_far, 1.0), self._ahead(target))

    def _ahead(self, target: Target) -> Floats:
        ages = np.arange(1, self.decisions.counts.max() + 1)
        return target.unseen(ages, np.zeros_like(ages))

    def _weighted(self, sample: CostSample, paid: Floats, ahead: Floats) -> CostSample:
        trusted = (*self.trusted, _CUTS) if sample.unfinished else self.trusted
        premises = (*sample.premises, *map(Assumption.stated, trusted))
        return replace(sample, premises=premises).weighted(Course(self.decisions, paid, ahead))


def _pilot(episodes: int, seed: int) -> Bools:
    """Drawn at random, so that it is independent of the rest however the log was sorted."""
    size = min(episodes // _PILOT_DIVISOR, _LARGEST_PILOT)
    pilot = np.zeros(episodes, bool)
    pilot[np.random.default_rng(seed).choice(episodes, size, replace=False)] = True
    return pilot


def _trusted(behaviour: str, target: str, max_ratio: float) -> Iterator[str]:
    yield _EXACT.format(behaviour)
    yield _TARGET.format(target)
    if max_ratio < math.inf:
        yield _MAX_RATIO.format(max_ratio)
