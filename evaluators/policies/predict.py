"""Any object with the ``predict`` of Stable-Baselines3."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evaluators.policies.base import ActTogether, Policy, Rows, Spaces, function_name, reset_method
from evaluators.policies.batched import checked_actions
from evaluators.policies.stages import Stage, pipeline
from mcp_gym.aliases import Array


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
        prepare, every_lane = pipeline(self._stages, width), np.arange(width)
        state = None

        def act(rows: Rows) -> Array:
            nonlocal state
            row_of_lane = np.zeros(width, np.intp)  # an idle lane borrows the first row
            row_of_lane[rows.lanes] = np.arange(len(rows.lanes))
            starts = rows.fresh[row_of_lane]
            result = self._model.predict(
                prepare(rows.observations[row_of_lane], every_lane, starts),
                state=state,
                episode_start=starts,
                deterministic=self._deterministic,
            )
            if not (isinstance(result, tuple | list) and len(result) == 2):
                raise ValueError(
                    "policy.predict takes SB3's arguments, so it must return (actions, state); if "
                    "it returns the actions alone, pass evaluators.batched(policy.predict)"
                )
            actions, state = result
            return checked_actions(actions, width, "policy.predict")[rows.lanes]

        return act
