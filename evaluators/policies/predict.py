"""Any object with the ``predict`` of Stable-Baselines3."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evaluators.policies.base import ActTogether, Policy, Rows, Spaces, function_name, reset_method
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
        prepare, every_lane = pipeline(self._stages, width), np.arange(width)
        state = None

        def act(rows: Rows) -> Array:
            nonlocal state
            row_of_lane = np.zeros(width, np.intp)  # an idle lane borrows the first row
            row_of_lane[rows.lanes] = np.arange(len(rows.lanes))
            starts = rows.fresh[row_of_lane]
            batch = prepare(rows.observations[row_of_lane], every_lane, starts)
            actions, state = self._predicted(batch, state, starts)
            return checked_actions(actions, width, "policy.predict")[rows.lanes]

        return act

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
