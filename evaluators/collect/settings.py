"""`Settings`: an evaluator's arguments about the cost and its episodes, validated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from evaluators.data.declarations import checked_horizon
from evaluators.data.signals import Signal
from evaluators.simulators.local import Setup
from mcp_gym import checks as check
from mcp_gym.resets import ResetPolicy, checked_reset_policy

#: The discount of the envs of `mcp_gym`, most of which never end.
OUR_GAMMA = 0.99


@dataclass(frozen=True)
class Settings:
    """Build one with `Settings.of`. The attributes are the arguments of `RiskEvaluator`.

    ``signals`` has a sum first, if it has any. ``must_end`` says that the user named no discount
    and no horizon, and so means whole episodes.
    """

    signals: Mapping[str, Signal]
    gamma: float
    horizon: int | str | None
    reset_policy: ResetPolicy | None
    truncation: int | None
    max_steps: int
    n_envs: int | None
    model: bool | None
    must_end: bool

    @classmethod
    def of(cls, signals: Mapping[str, Signal], *, ours: bool, **given: Any) -> "Settings":
        def optional(name: str, most: int) -> int | None:
            return None if given[name] is None else check.integer(name, given[name], most=most)

        gamma = given["gamma"]
        if gamma is None:
            gamma = OUR_GAMMA if ours else 1.0
        gamma = check.number("gamma", gamma, "[0, 1]")
        reset_policy = given["reset_policy"]
        settings = cls(
            signals,
            gamma,
            checked_horizon(given["horizon"], gamma),
            None if reset_policy is None else checked_reset_policy(reset_policy),
            optional("truncation", check.MAX_STEPS),
            check.integer("max_steps", given["max_steps"], most=check.MAX_STEPS),
            optional("n_envs", check.MAX_COPIES),
            given["model"],
            must_end=False,
        )
        chosen = ("gamma", "horizon", "truncation", "reset_policy")
        return replace(settings, must_end=not ours and all(given[name] is None for name in chosen))

    @property
    def episodic(self) -> bool:
        return self.horizon == "episode"

    @property
    def setup(self) -> Setup:
        return Setup(self.episodic, replaces_resets=self.reset_policy is not None)
