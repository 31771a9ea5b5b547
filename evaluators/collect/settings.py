"""`Settings`: an evaluator's arguments about the cost and its episodes, validated."""

from collections.abc import Mapping
from dataclasses import dataclass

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
    def of(
        cls,
        signals: Mapping[str, Signal],
        *,
        ours: bool,
        gamma: float | None,
        horizon: int | str | None,
        reset_policy: ResetPolicy | None,
        truncation: int | None,
        max_steps: int,
        n_envs: int | None,
        model: bool | None,
    ) -> "Settings":
        """Validate the user's arguments. ``ours`` says that the env is one of `mcp_gym`."""
        ways_to_stop = (gamma, horizon, truncation, reset_policy)
        must_end = not ours and all(way is None for way in ways_to_stop)
        if gamma is None:
            gamma = OUR_GAMMA if ours else 1.0
        gamma = check.number("gamma", gamma, "[0, 1]")
        horizon = checked_horizon(horizon, gamma)
        if reset_policy is not None:
            reset_policy = checked_reset_policy(reset_policy)
        if truncation is not None:
            truncation = check.integer("truncation", truncation, most=check.MAX_STEPS)
        max_steps = check.integer("max_steps", max_steps, most=check.MAX_STEPS)
        if n_envs is not None:
            n_envs = check.integer("n_envs", n_envs, most=check.MAX_COPIES)
        return cls(
            signals=signals,
            gamma=gamma,
            horizon=horizon,
            reset_policy=reset_policy,
            truncation=truncation,
            max_steps=max_steps,
            n_envs=n_envs,
            model=model,
            must_end=must_end,
        )

    @property
    def episodic(self) -> bool:
        return self.horizon == "episode"

    @property
    def setup(self) -> Setup:
        """How the env is to be opened."""
        return Setup(self.episodic, replaces_resets=self.reset_policy is not None)
