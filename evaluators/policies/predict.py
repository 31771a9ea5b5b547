"""Any object with a ``predict``, whether that has SB3's signature or takes only a batch."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from evaluators.policies.base import ActTogether, Policy, Rows, Spaces, in_fixed_rows
from evaluators.policies.batched import checked_actions
from evaluators.policies.function import function_facts
from evaluators.policies.introspection import accepts, has_parameter, reset_method
from evaluators.policies.network import NetworkPolicy
from evaluators.policies.outputs import Unreadable
from evaluators.policies.stages import PolicyInput, Stage, pipeline
from mcp_gym.aliases import Array

_USE_BATCHED = "if it maps a batch to its actions, pass evaluators.batched(policy.predict)"


class SupportsPredict(Protocol):
    """An SB3 model, an `Agent`, or any other object with a ``predict``."""

    @property
    def predict(self) -> Callable[..., Any]: ...


def predict_policy(
    model: SupportsPredict, spaces: Spaces, stages: Sequence[Stage], deterministic: bool
) -> Policy:
    """The adapter that fits the signature of the model's ``predict``."""
    is_forwarded = inspect.getattr_static(model, "predict", None) is None
    if is_forwarded and callable(model):
        raise TypeError(
            f"policy is a {type(model).__name__}, which can be called, and also passes predict on "
            "to something that it holds. The two may act differently, so pass a function that "
            "calls the one that you mean"
        )
    if accepts(model.predict, "state", "episode_start", "deterministic"):
        return StatefulPredictPolicy(model, spaces, stages, deterministic)
    return BatchPredictPolicy(model, spaces, stages, deterministic)


class StatefulPredictPolicy(Policy):
    """A ``predict`` like SB3's, which takes a ``state`` and returns ``(actions, state)``."""

    def __init__(
        self, model: SupportsPredict, spaces: Spaces, stages: Sequence[Stage], deterministic: bool
    ) -> None:
        super().__init__(spaces, function_facts(model), code=model)
        self.reset = reset_method(model)
        self.needs_masks = has_parameter(model.predict, "action_masks")
        self._model = model
        self._stages = stages
        self._deterministic = deterministic

    def for_lanes(self, width: int) -> ActTogether:
        if self.reset is not None:
            self.reset()
        prepare = pipeline(self._stages, width)
        state: object = None

        def act(rows: Rows) -> Array:
            nonlocal state
            batch = prepare(rows.observations, rows.lanes, rows.fresh)
            actions, state = self._predict(batch, state, rows)
            return checked_actions(actions, width, "policy.predict")

        # The state has a part for each row, in a form that only the model knows, so every call must
        # show it every lane. That also copies the observations.
        return in_fixed_rows(act, width)

    def _predict(self, batch: PolicyInput, state: object, rows: Rows) -> Sequence[object]:
        masks = {"action_masks": rows.masks} if self.needs_masks else {}
        # A predict with **kwargs only seems to be SB3's, and may turn out here not to be.
        try:
            result = self._model.predict(
                batch,
                state=state,
                episode_start=rows.fresh,
                deterministic=self._deterministic,
                **masks,
            )
        except TypeError as error:
            if "unexpected keyword argument 'state'" not in str(error):
                raise
            raise TypeError(f"policy.predict refuses SB3's arguments; {_USE_BATCHED}") from error
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise ValueError(
                "policy.predict takes SB3's arguments but returns no (actions, state); "
                f"{_USE_BATCHED}"
            )
        return result


class BatchPredictPolicy(NetworkPolicy):
    """A ``predict`` that takes only a batch, as in d3rlpy, scikit-learn and Keras."""

    subject = "the policy's predict"
    example_call = "model.predict(x)"

    def __init__(
        self, model: SupportsPredict, spaces: Spaces, stages: Sequence[Stage], deterministic: bool
    ) -> None:
        super().__init__(
            spaces, function_facts(model), code=model, stages=stages, deterministic=deterministic
        )
        self.samples_itself = has_parameter(model.predict, "deterministic")
        self._model = model
        self._options = {"deterministic": deterministic} if self.samples_itself else {}
        if not accepts(model.predict, *self._options):
            problem = Unreadable(
                "takes neither a batch alone nor SB3's (observation, state, episode_start, "
                "deterministic)"
            )
            raise self._refusal(problem)
        if has_parameter(model.predict, "action_masks"):
            raise TypeError(
                "the policy's predict takes action_masks, which are given only with SB3's "
                "arguments (observation, state, episode_start, deterministic); add those"
            )
        if not (deterministic or self.samples_itself) and hasattr(model, "sample_action"):
            raise ValueError(
                "the policy's predict cannot be told to sample, as deterministic=False "
                "(--stochastic) asks; pass evaluators.batched(model.sample_action)"
            )

    def _output(self, batch: PolicyInput) -> object:
        return self._model.predict(batch, **self._options)
