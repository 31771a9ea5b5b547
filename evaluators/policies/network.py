"""What torch modules, ONNX models and ``predict(batch)`` share: a batch in, an output to read."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from evaluators.policies.base import ActTogether, Policy, Rows, Spaces
from evaluators.policies.introspection import reset_method
from evaluators.policies.outputs import (
    Unreadable,
    as_array,
    given_actions,
    greedy_actions,
    holds_action_values,
)
from evaluators.policies.stages import PolicyInput, Stage, pipeline, take_rows
from mcp_gym.aliases import Array

_DISCRETE_SPACES = (Discrete, MultiDiscrete)
#: How many of a policy's first batches are tested for rows that affect each other.
_BATCHES_TESTED = 8
#: A row's output should be the same to the bit in two batches of one size. This is a little slack.
_ROUNDING = 1e-6


class NetworkPolicy(Policy):
    """A policy that maps a batch of observations to actions, or to a value for each action.

    A subclass must call ``__init__``, define `_output`, and set ``subject`` and ``example_call``.

    Attributes
    ----------
    subject
        What an error calls it, such as ``"the module"``.
    example_call
        Code that gives its output from a numpy batch ``x``, for an error to show.
    samples_itself
        Whether the actions that it returns may be a random draw already.
    """

    subject: str
    example_call: str
    samples_itself = False

    def __init__(
        self,
        spaces: Spaces,
        facts: dict[str, object],
        code: object = None,
        *,
        stages: Sequence[Stage],
        deterministic: bool,
    ) -> None:
        super().__init__(spaces, facts, code)
        self.reset = reset_method(code)
        self._stages = stages
        self._deterministic = deterministic
        self._batches_to_test = _BATCHES_TESTED

    @abstractmethod
    def _output(self, batch: PolicyInput) -> object:
        """What the network returns for a batch. It is free to change the batch."""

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
                if self._batches_to_test and count > 1:
                    self._require_rows_apart(batch, len(rows.lanes))
                    self._batches_to_test -= 1
                actions = self._actions(self._output(batch), rows)
            except Unreadable as problem:
                raise self._refusal(problem) from None
            return actions[:count]

        return act

    def _require_rows_apart(self, batch: PolicyInput, size: int) -> None:
        """Raise if a row's output depends on the others. Episodes then run one at a time.

        Attention over the batch and dynamic quantisation both do that. The checks compare only
        actions, and a discrete one may change too rarely for them to see it.
        """
        together = self._numbers(self._output(take_rows(batch, range(size))))
        if together.ndim == 0 or len(together) != size:
            return
        for row in (0, size - 1):  # a recurrent layer would leave the first alone
            among_copies = self._numbers(self._output(take_rows(batch, [row] * size)))
            if not np.allclose(among_copies[row], together[row], rtol=_ROUNDING, atol=_ROUNDING):
                raise ValueError(f"{self.subject} mixes the rows of a batch; pass n_envs=1")

    def _numbers(self, output: object) -> Array:
        """A copy of the numbers by which to compare an output with another."""
        return as_array(output).copy()

    def _actions(self, output: object, rows: Rows) -> Array:
        """Read an output as an action for each row."""
        space = self.spaces.action
        array = self._checked_rows(as_array(output), len(rows.lanes))
        if isinstance(space, _DISCRETE_SPACES) and holds_action_values(array, space):
            if not self._deterministic:
                raise Unreadable(
                    "returns a number for each action, and deterministic=False (--stochastic) "
                    "cannot tell values from logits or probabilities",
                    example="(np.asarray(output) + rng.gumbel(size=output.shape)).argmax(-1)",
                    remedy="To take the highest, pass deterministic=True",
                )
            return greedy_actions(array, space)
        actions = given_actions(array, space)
        if not (self._deterministic or self.samples_itself):
            raise Unreadable(
                "returns actions, so deterministic=False (--stochastic) has nothing to sample",
                example="output + rng.normal(0, sigma, output.shape)",
                remedy="To run it as it is, pass deterministic=True",
            )
        return actions

    def _checked_rows(self, array: Array, count: int) -> Array:
        """The array, which must have ``count`` rows."""
        if array.ndim == 0 or len(array) != count:
            raise Unreadable(
                f"returns shape {array.shape} for a batch of {count}, not a row for each",
                remedy="If it takes one observation, pass a plain function that calls it",
            )
        return array

    def _refusal(self, problem: Unreadable) -> ValueError:
        """The error for the user, with a function that they can copy and adapt."""
        parameters = "x, rng" if "rng." in problem.example else "x"
        say = f"{problem.remedy}. Otherwise say" if problem.remedy else "Say"
        return ValueError(
            f"{self.subject} {problem}. {say} what you mean in a function of a batch, such as:\n"
            "    @evaluators.batched\n"
            f"    def policy({parameters}):\n"
            f"        output = {self.example_call}\n"
            f"        return {problem.example}\n"
        )
