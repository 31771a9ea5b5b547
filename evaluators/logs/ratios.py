"""Each step's ratio of the target's probability to the behaviour policy's, checked."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from evaluators.bounds.off_policy import calibration
from evaluators.bounds.off_policy.loops import running_sums
from evaluators.data.decisions import RATIO_ROUNDING, ages_of
from evaluators.logs.fields import Fields
from evaluators.logs.off_policy import LOGARITHM, OffPolicy
from evaluators.policies.choices import Chances, Choices, logarithms
from mcp_gym.aliases import Bools, Floats, Ints

_CHECK_COLUMNS = (
    "Check that behaviour= and target= are not swapped, that each gives the probability of the "
    f"action that was taken, and that a column of logarithms is named as '{LOGARITHM}COLUMN'"
)
_NO_LOGARITHM = -1000.0  # stands for that of 0 in sums; its exponential is 0 too


class RatioReader:
    """Reads ``rows`` of a log, which are the ``counts`` steps of each episode in turn."""

    def __init__(
        self,
        fields: Fields,
        asked: OffPolicy,
        rows: Ints,
        counts: Ints,
        where: Callable[[int], str],
    ) -> None:
        self._fields, self._asked, self._rows, self._counts = fields, asked, rows, counts
        self._where_row = where
        self._choices: Choices | None = None

    def read(self) -> tuple[Floats, str, str]:
        """The ratios, and the behaviour policy and the target in words."""
        behaviour = self._chances("behaviour", self._asked.behaviour, deterministic=False)
        target = self._chances("target", self._asked.target, self._asked.deterministic)
        self._require(
            behaviour.logs > -math.inf,
            "the behaviour policy's probability is 0, yet it took this action; log the probability "
            "of the action that was taken, with enough digits",
        )
        for one, other in ((behaviour, target), (target, behaviour)):
            if one.clipped is not None and other.clipped is None:
                self._require(
                    ~one.clipped | (other.logs == -math.inf),
                    f"the action was clipped to its range, and a density from {other.name} does "
                    "not say how likely that was; log each action as it was drawn, before "
                    "clipping, or pass both policies as SB3 models",
                )
        logs = target.logs - behaviour.logs
        with np.errstate(over="ignore"):
            ratios = np.exp(logs)
        self._refuse_large(ratios, logs)
        self._refuse_biased(ratios)
        self._refuse_unlogged(target)
        return ratios, behaviour.name, target.name

    def _chances(self, option: str, policy: Any, deterministic: bool) -> Chances:
        if isinstance(policy, str):
            return self._of_column(option, policy)
        from evaluators.policies.chances import chances_of

        if self._choices is None:
            observations = self._fields.values("observation", self._asked.observation)
            actions = self._fields.values("action", self._asked.action)
            seen, taken = observations[self._rows], actions[self._rows]
            self._choices = Choices(seen, taken, self._counts, self._where)
        found = chances_of(policy, self._choices, deterministic=deterministic)
        self._require(found.logs < math.inf, f"{found.name} gives no finite density for the action")
        return found

    def _of_column(self, option: str, given: str) -> Chances:
        name, is_log = given.removeprefix(LOGARITHM), given.startswith(LOGARITHM)
        values = self._fields.numbers(name, option, logarithms=is_log)[self._rows]
        self._require(values < math.inf, f"{name} is not a finite number; correct it")
        if not is_log:
            self._require(
                values >= 0,
                f"{name} is negative, which no probability is; for logarithms, pass "
                f"{option}='{LOGARITHM}{name}'",
            )
        elif values.min() >= 0 and 0 < values.max() <= 1:
            raise ValueError(
                f"{option}={given!r} (--{option}) names logarithms, but all lie from 0 to 1, as "
                f"probabilities do; pass {option}={name!r}. If they are logarithms of densities, "
                "give the densities"
            )
        return Chances(values if is_log else logarithms(values), f"the column {name!r}")

    def _refuse_large(self, ratios: Floats, logs: Floats) -> None:
        declared = self._asked.max_ratio
        beyond = ratios > declared * (1 + RATIO_ROUNDING)
        if beyond.any():
            step = int(beyond.argmax())
            raise ValueError(
                f"{self._where(step)}: the target is {ratios[step]:.6g} times as likely to take "
                f"this action as the behaviour policy, above max_ratio={declared:g} (--max-ratio). "
                "Declare what the two policies allow anywhere, not the largest in the log, or "
                "leave it out"
            )
        # This also keeps every weight far from overflow.
        products = running_sums(self._counts, np.maximum(logs, _NO_LOGARITHM))
        most = calibration.most_weight(len(ratios))
        self._require(
            np.maximum(products, logs) < math.log(most),
            f"the episode's weight passes {most:.0e}, which true probabilities all but never "
            f"allow. {_CHECK_COLUMNS}",
        )

    def _refuse_biased(self, ratios: Floats) -> None:
        ages, declared = ages_of(self._counts), self._asked.max_ratio
        average = f"(over all steps, {ratios.mean():.4g})"
        if calibration.average_too_high(ratios, ages):
            raise ValueError(
                "the target's probabilities over the behaviour policy's average more than 1 "
                f"{average}, beyond chance, which true ones cannot. {_CHECK_COLUMNS}"
            )
        limit = declared * (1 + RATIO_ROUNDING)
        if declared < math.inf and calibration.average_too_low(ratios, ages, limit):
            raise ValueError(
                "the target's probabilities over the behaviour policy's average less than 1 "
                f"{average}, beyond chance, which max_ratio={declared:g} (--max-ratio) rules out. "
                "If the target takes actions that the behaviour policy never does, leave max_ratio "
                f"out. {_CHECK_COLUMNS}"
            )

    def _refuse_unlogged(self, target: Chances) -> None:
        """Refuse a max_ratio that the policies disprove, on actions that the log lacks."""
        from evaluators.policies.chances import is_table, ratios_of_tables

        asked, declared = self._asked, self._asked.max_ratio
        if declared == math.inf or self._choices is None:
            return
        wrong = f"so max_ratio={declared:g} (--max-ratio) is not true; correct it or leave it out"
        # The behaviour policy would reach an edge at least 1/max_ratio as often.
        if target.unmet_edges / declared > -math.log(calibration.FALSE_ALARM):
            raise ValueError(
                f"the target clips about {target.unmet_edges:,.0f} of its draws at these steps to "
                f"the edge of its range, but no logged action is there, {wrong}"
            )
        if not (is_table(asked.behaviour) and is_table(asked.target)):
            return
        states = self._choices.observations
        for ratio, state, action in ratios_of_tables(asked.behaviour, asked.target, states):
            if ratio > declared * (1 + RATIO_ROUNDING):
                raise ValueError(
                    f"in the state {state!r}, the target is {ratio:.6g} times as likely to take "
                    f"the action {action!r} as the behaviour policy, {wrong}"
                )

    def _where(self, step: int) -> str:
        return self._where_row(int(self._rows[step]))

    def _require(self, good: Bools, problem: str) -> None:
        if not good.all():
            raise ValueError(f"{self._where(int(good.argmin()))}: {problem}")
