"""Any object with the ``predict`` of Stable-Baselines3."""

from collections.abc import Sequence
from typing import Any

from evaluators.policies.base import (
    ActTogether,
    Policy,
    Rows,
    Spaces,
    function_name,
    in_fixed_rows,
    reset_method,
)
from evaluators.policies.batched import checked_actions
from evaluators.policies.stages import Stage, pipeline
from mcp_gym.aliases import Array, Bools

_ALONE = "if it maps a batch to its actions, pass evaluators.batched(policy.predict)"


class PredictPolicy(Policy):
    def __init__(
        self, model: Any, spaces: Spaces, stages: Sequence[Stage], deterministic: bool
    ) -> None:
        super().__init__(spaces, {"kind": "function", "name": function_name(model)}, model)
        self._model, self._stages, self._deterministic = model, stages, deterministic
        self.reset = reset_method(model)

    def for_lanes(self, width: int) -> ActTogether:
        """Every call passes every lane, since ``state`` has a row for each, in its own form."""
        if self.reset is not None:
            self.reset()
        prepare = pipeline(self._stages, width)
        state = None

        def act(rows: Rows) -> Array:
            nonlocal state
            batch = prepare(rows.observations, rows.lanes, rows.fresh)
            actions, state = self._predicted(batch, state, rows.fresh)
            return checked_actions(actions, width, "policy.predict")

        return in_fixed_rows(act, width)

    def _predicted(self, batch: Any, state: Any, starts: Bools) -> Sequence[Any]:
        """A ``predict`` with ``**kwargs`` only seems to be SB3's, and may turn out not to be."""
        try:
            result = self._model.predict(
                batch, state=state, episode_start=starts, deterministic=self._deterministic
            )
        except TypeError as error:
            if "unexpected keyword argument 'state'" in str(error):
                raise TypeError(f"policy.predict refuses SB3's arguments; {_ALONE}") from error
            raise
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise ValueError(
                f"policy.predict takes SB3's arguments but returns no (actions, state); {_ALONE}"
            )
        return result
