"""`Weighing`: what turns a behaviour policy's samples into evidence on a target policy."""

import math
from dataclasses import dataclass, replace

import numpy as np

from evaluators.bounds.off_policy.loops import running_sums
from evaluators.data.assumptions import Assumption
from evaluators.data.decisions import Course, Decisions, ages_of, first_steps
from evaluators.data.sample import CostSample
from evaluators.data.target import Target
from evaluators.logs.episodes.steps import Steps
from evaluators.logs.options import Options
from evaluators.logs.samples.fields import Fields
from evaluators.logs.samples.ratios import RatioReader
from mcp_gym.aliases import Bools, Floats, Ints

# The pilot only tunes a bound and is left out of it, so it gets few of the episodes.
_EPISODES_PER_PILOT_EPISODE = 10
_LARGEST_PILOT = 10_000

_TRUE_PROBABILITIES = (
    "The behaviour policy ({}) really drew each action with that probability, given all that it "
    "went by; the probabilities were not estimated afterwards or rounded (taken on trust)."
)
_INDEPENDENT_TARGET = (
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
_FAIR_CUTS = (
    "An unfinished episode that is marked as truncated, or is as long as any, was cut by a rule "
    "that saw only its own past, such as a time limit. No episode was cut for what happened in "
    "another (taken on trust)."
)


@dataclass(frozen=True)
class Weighing:
    """The ratios of a log's steps. Each method takes a sample of that log, and weights it.

    Attributes
    ----------
    rows
        For each step of the ``decisions``, its row in the log.
    assumptions
        What the weights assume, as sentences for the report.
    """

    decisions: Decisions
    rows: Ints
    assumptions: tuple[str, ...]

    def of_totals(self, sample: CostSample) -> CostSample:
        """For episodes of one row each."""
        anything_ahead = np.array([[-math.inf], [math.inf]])
        course = Course(self.decisions, paid=sample.totals, ahead=anything_ahead)
        return self._weighted(sample, course, _ONE_DECISION)

    def of_sums(self, sample: CostSample, target: Target, costs: Floats) -> CostSample:
        """``costs`` are what each row paid, before discounting."""
        counts = self.decisions.counts
        discounts = target.remainder.gamma ** np.arange(counts.max(), dtype=np.float64)
        paid = running_sums(counts, discounts[ages_of(counts)] * costs[self.rows])
        return self._weighted(sample, self._course(paid, target))

    def of_event(self, sample: CostSample, target: Target, makes_sure: Bools) -> CostSample:
        """``makes_sure`` marks the rows at which the event has happened, whatever follows."""
        times_so_far = running_sums(self.decisions.counts, makes_sure[self.rows].astype(np.float64))
        return self._weighted(sample, self._course(np.minimum(times_so_far, 1.0), target))

    def _course(self, paid: Floats, target: Target) -> Course:
        steps_taken = np.arange(1, self.decisions.counts.max() + 1)
        ahead = target.unseen(steps_taken, np.zeros_like(steps_taken))
        return Course(self.decisions, paid, ahead)

    def _weighted(self, sample: CostSample, course: Course, *also_assumed: str) -> CostSample:
        sentences = [*also_assumed, *self.assumptions]
        if sample.unfinished:
            sentences.append(_FAIR_CUTS)
        premises = (*sample.premises, *map(Assumption.stated, sentences))
        return replace(sample, premises=premises).weighted(course)


def weigh(steps: Steps, fields: Fields, options: Options) -> Weighing | None:
    """The weighing of the steps within the horizon, or None if no other policy is judged."""
    off_policy = options.off_policy
    if off_policy is None:
        return None
    counts = steps.lengths.astype(np.int32)
    if isinstance(options.horizon, int):
        counts = np.minimum(counts, options.horizon)
    rows = _rows_by_episode(steps, counts)
    ratios = RatioReader(fields, off_policy, rows, counts, steps.where).read()
    decisions = Decisions(
        ratios=ratios.values,
        counts=counts,
        broken=_broken_episodes(steps, counts),
        pilot=_draw_pilot(len(counts), off_policy.seed),
        seed=off_policy.seed,
        max_ratio=off_policy.max_ratio,
        target=ratios.target_name,
    )
    assumptions = [
        _TRUE_PROBABILITIES.format(ratios.behaviour_name),
        _INDEPENDENT_TARGET.format(ratios.target_name),
    ]
    if off_policy.max_ratio < math.inf:
        assumptions.append(_MAX_RATIO.format(off_policy.max_ratio))
    return Weighing(decisions, rows, tuple(assumptions))


def _rows_by_episode(steps: Steps, counts: Ints) -> Ints:
    """The rows of the first ``counts`` steps of each episode in turn."""
    counted = np.flatnonzero(steps.ages < counts[steps.episodes])
    places = first_steps(counts)[steps.episodes[counted]] + steps.ages[counted]
    rows = np.empty(len(counted), np.intp)
    rows[places] = counted
    return rows


def _broken_episodes(steps: Steps, counts: Ints) -> Bools:
    """Those that stop with no flag to say why. The longest are taken to have met a time limit."""
    broken: Bools = counts < counts.max()
    if steps.ended is not None:
        broken &= ~steps.ended
    return broken


def _draw_pilot(episodes: int, seed: int) -> Bools:
    """Drawn at random, so that it is independent of the rest however the log was sorted."""
    size = min(episodes // _EPISODES_PER_PILOT_EPISODE, _LARGEST_PILOT)
    pilot = np.zeros(episodes, bool)
    pilot[np.random.default_rng(seed).choice(episodes, size, replace=False)] = True
    return pilot
