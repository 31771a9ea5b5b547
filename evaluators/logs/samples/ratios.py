"""Each step's ratio of the target's probability to the behaviour policy's, checked.

docs/off-policy.md proves, under "The checks", that true probabilities all but never fail them.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evaluators.bounds.off_policy import calibration
from evaluators.bounds.off_policy.loops import running_sums
from evaluators.data.decisions import RATIO_ROUNDING, ages_of
from evaluators.logs.off_policy import LOGARITHM, OffPolicy
from evaluators.logs.samples.fields import Fields
from evaluators.policies.likelihoods import LoggedPolicyLike, likelihoods_of
from evaluators.policies.logged_steps import Likelihoods, LoggedSteps, logarithms
from evaluators.policies.table_likelihoods import is_table, ratios_of_tables
from mcp_gym.aliases import Bools, Floats, Ints

_CHECK_COLUMNS = (
    "Check that behaviour= and target= are not swapped, that each gives the probability of the "
    f"action that was taken, and that a column of logarithms is named as '{LOGARITHM}COLUMN'"
)
_LOG_OF_ZERO = -1000.0  # a finite stand-in for sums, whose exponential is 0 too


class Ratios(NamedTuple):
    """A ratio for each step, and what a report calls the two policies."""

    values: Floats
    behaviour_name: str
    target_name: str


class RatioReader:
    """Reads the ratios of some ``rows`` of a log.

    Those rows are the steps of each episode in turn, of which it has ``counts``. ``where`` names a
    row in an error.
    """

    def __init__(
        self,
        fields: Fields,
        off_policy: OffPolicy,
        rows: Ints,
        counts: Ints,
        where: Callable[[int], str],
    ) -> None:
        self._fields = fields
        self._off_policy = off_policy
        self._rows = rows
        self._counts = counts
        self._where_row = where
        self._max_ratio = off_policy.max_ratio
        # Single-precision probabilities may pass a true max_ratio by this much.
        self._highest_allowed = off_policy.max_ratio * (1 + RATIO_ROUNDING)

    def read(self) -> Ratios:
        off_policy = self._off_policy
        behaviour = self._likelihoods("behaviour", off_policy.behaviour, deterministic=False)
        target = self._likelihoods("target", off_policy.target, off_policy.deterministic)
        self._require(
            behaviour.log_probs > -math.inf,
            "the behaviour policy's probability is 0, yet it took this action; log the probability "
            "of the action that was taken, with enough digits",
        )
        self._refuse_density_at_edges(clipping=behaviour, other=target)
        self._refuse_density_at_edges(clipping=target, other=behaviour)

        log_ratios = target.log_probs - behaviour.log_probs
        with np.errstate(over="ignore"):
            ratios = np.exp(log_ratios)
        self._refuse_above_max_ratio(ratios)
        self._refuse_huge_weights(log_ratios)
        self._refuse_wrong_average(ratios)
        if self._max_ratio < math.inf and off_policy.needs_observations:
            self._refuse_unlogged_edges(target)
            self._refuse_unlogged_actions()
        return Ratios(ratios, behaviour.name, target.name)

    @cached_property
    def _logged_steps(self) -> LoggedSteps:
        """The observations and actions, which are read only if a policy must be asked."""
        observations = self._fields.values("observation", self._off_policy.observation)
        actions = self._fields.values("action", self._off_policy.action)
        return LoggedSteps(observations[self._rows], actions[self._rows], self._counts, self._where)

    def _likelihoods(
        self, option: str, policy: LoggedPolicyLike, deterministic: bool
    ) -> Likelihoods:
        if isinstance(policy, str):
            return self._likelihoods_in_column(option, policy)
        likelihoods = likelihoods_of(policy, self._logged_steps, deterministic=deterministic)
        self._require(
            likelihoods.log_probs < math.inf,
            f"{likelihoods.name} gives no finite density for the action",
        )
        return likelihoods

    def _likelihoods_in_column(self, option: str, given: str) -> Likelihoods:
        name = given.removeprefix(LOGARITHM)
        are_logs = given.startswith(LOGARITHM)
        values = self._fields.probabilities(name, option, logarithms=are_logs)[self._rows]
        self._require(values < math.inf, f"{name} is not a finite number; correct it")
        if not are_logs:
            self._require(
                values >= 0,
                f"{name} is negative, which no probability is; for logarithms, pass "
                f"{option}='{LOGARITHM}{name}'",
            )
            return Likelihoods(logarithms(values), f"the column {name!r}")
        if values.min() >= 0 and 0 < values.max() <= 1:
            raise ValueError(
                f"{option}={given!r} (--{option}) names logarithms, but all lie from 0 to 1, as "
                f"probabilities do; pass {option}={name!r}. If they are logarithms of densities, "
                "give the densities"
            )
        return Likelihoods(values, f"the column {name!r}")

    def _refuse_density_at_edges(self, clipping: Likelihoods, other: Likelihoods) -> None:
        """A clipped action has a probability, whose ratio to a density means nothing."""
        if clipping.clipped is None or other.clipped is not None:
            return
        self._require(
            ~clipping.clipped | (other.log_probs == -math.inf),
            f"the action was clipped to its range, and a density from {other.name} does not say "
            "how likely that was; log each action as it was drawn, before clipping, or pass both "
            "policies as SB3 models",
        )

    def _refuse_above_max_ratio(self, ratios: Floats) -> None:
        is_above = ratios > self._highest_allowed
        if is_above.any():
            step = int(is_above.argmax())
            raise ValueError(
                f"{self._where(step)}: the target is {ratios[step]:.6g} times as likely to take "
                f"this action as the behaviour policy, above max_ratio={self._max_ratio:g} "
                "(--max-ratio). Declare what the two policies allow anywhere, not the largest in "
                "the log, or leave it out"
            )

    def _refuse_huge_weights(self, log_ratios: Floats) -> None:
        """This also keeps every weight far from overflow."""
        log_weights = running_sums(self._counts, np.maximum(log_ratios, _LOG_OF_ZERO))
        most = calibration.most_weight(len(log_ratios))
        self._require(
            np.maximum(log_weights, log_ratios) < math.log(most),
            f"the episode's weight passes {most:.0e}, which true probabilities all but never "
            f"allow. {_CHECK_COLUMNS}",
        )

    def _refuse_wrong_average(self, ratios: Floats) -> None:
        """True ratios average at most 1, and exactly 1 under a true ``max_ratio``."""
        ages = ages_of(self._counts)
        average = f"(over all steps, {ratios.mean():.4g})"
        if calibration.average_too_high(ratios, ages):
            raise ValueError(
                "the target's probabilities over the behaviour policy's average more than 1 "
                f"{average}, beyond chance, which true ones cannot. {_CHECK_COLUMNS}"
            )
        if self._max_ratio == math.inf:
            return
        if calibration.average_too_low(ratios, ages, self._highest_allowed):
            raise ValueError(
                "the target's probabilities over the behaviour policy's average less than 1 "
                f"{average}, beyond chance, which max_ratio={self._max_ratio:g} (--max-ratio) "
                "rules out. If the target takes actions that the behaviour policy never does, "
                f"leave max_ratio out. {_CHECK_COLUMNS}"
            )

    def _refuse_unlogged_edges(self, target: Likelihoods) -> None:
        """The behaviour policy would reach an edge at least 1/max_ratio as often as the target."""
        expected_in_log = target.unmet_edges / self._max_ratio
        # The chance of meeting none is at most exp(−expected_in_log).
        if expected_in_log > -math.log(calibration.FALSE_ALARM):
            raise self._false_max_ratio(
                f"the target clips about {target.unmet_edges:,.0f} of its draws at these steps to "
                "the edge of its range, but no logged action is there"
            )

    def _refuse_unlogged_actions(self) -> None:
        """Two tables give the ratio of every action in the logged states, taken or not."""
        behaviour = self._off_policy.behaviour
        target = self._off_policy.target
        if not (is_table(behaviour) and is_table(target)):
            return
        for ratio, state, action in ratios_of_tables(
            behaviour, target, self._logged_steps.observations
        ):
            if ratio > self._highest_allowed:
                raise self._false_max_ratio(
                    f"in the state {state!r}, the target is {ratio:.6g} times as likely to take "
                    f"the action {action!r} as the behaviour policy"
                )

    def _false_max_ratio(self, evidence: str) -> ValueError:
        return ValueError(
            f"{evidence}, so max_ratio={self._max_ratio:g} (--max-ratio) is not true; correct it "
            "or leave it out"
        )

    def _where(self, step: int) -> str:
        return self._where_row(int(self._rows[step]))

    def _require(self, good: Bools, problem: str) -> None:
        if not good.all():
            raise ValueError(f"{self._where(int(good.argmin()))}: {problem}")
