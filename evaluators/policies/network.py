"""What modules, ONNX files and ``predict(batch)`` share: a batch in, and an output to read."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from evaluators.policies.base import ActTogether, Policy, Rows, Spaces, reset_method, row_by_row
from evaluators.policies.outputs import (
    Unreadable,
    as_array,
    best_actions,
    given_actions,
    holds_values,
)
from evaluators.policies.stages import Stage, pipeline
from mcp_gym.aliases import Array


class NetworkPolicy(Policy):
    #: What errors call it.
    noun: str
    #: Code that gives ``output`` from a numpy batch ``x``, for errors to show.
    call: str
    #: Whether any actions that it returns may be a sample already.
    samples_itself = False

    def __init__(
        self,
        code: object,
        facts: dict[str, Any],
        spaces: Spaces,
        stages: Sequence[Stage],
        deterministic: bool,
    ) -> None:
        super().__init__(spaces, facts, code)
        self._stages, self._deterministic = stages, deterministic
        self.reset = reset_method(code)

    @abstractmethod
    def _output(self, batch: Any) -> Any:
        """What the network returns for a batch, which it is free to change."""

    def for_lanes(self, width: int) -> ActTogether:
        if self.reset is not None:
            self.reset()
        prepare = pipeline(self._stages, width)

        def act(rows: Rows) -> Array:
            count = len(rows.lanes)
            if width > 1:
                rows = rows.padded()
            batch = prepare(rows.observations.copy(), rows.lanes, rows.fresh)
            try:
                return self._actions(self._output(batch), rows)[:count]
            except Unreadable as problem:
                raise self._refusal(problem) from None

        return act

    def for_states(self, count: int) -> ActTogether:
        """One at a time, since no check has shown that it treats each row by itself."""
        return row_by_row(self)

    def _actions(self, output: Any, rows: Rows) -> Array:
        array, space = self._by_row(as_array(output), len(rows.lanes)), self.spaces.action
        if holds_values(array, space):
            if not self._deterministic:
                raise Unreadable(
                    "returns a number for each action, and deterministic=False (--stochastic) "
                    "cannot tell values from logits or probabilities",
                    "(np.asarray(output) + rng.gumbel(size=output.shape)).argmax(-1)",
                    "To take the highest, pass deterministic=True",
                )
            return best_actions(array, space)
        actions = given_actions(array, space)
        if not (self._deterministic or self.samples_itself):
            raise Unreadable(
                "returns actions, so deterministic=False (--stochastic) has nothing to sample",
                "output + rng.normal(0, sigma, output.shape)",
                "To run it as it is, pass deterministic=True",
            )
        return actions

    def _by_row(self, array: Array, count: int) -> Array:
        if array.shape[:1] != (count,):
            raise Unreadable(
                f"returns shape {array.shape} for a batch of {count}, not a row for each",
                remedy="If it takes one observation, pass a plain function that calls it",
            )
        return array

    def _refusal(self, problem: Unreadable) -> ValueError:
        parameters = "x, rng" if "rng." in problem.actions else "x"
        lead = f"{problem.remedy}. Otherwise say" if problem.remedy else "Say"
        return ValueError(
            f"{self.noun} {problem}. {lead} what you mean in a function of a batch, such as:\n"
            "    @evaluators.batched\n"
            f"    def policy({parameters}):\n"
            f"        output = {self.call}\n"
            f"        return {problem.actions}\n"
        )
