"""Any object whose ``predict`` takes only a batch, as in d3rlpy, scikit-learn and Keras."""

from collections.abc import Sequence
from typing import Any

from evaluators.policies.base import Spaces, accepts, function_name, has_parameter
from evaluators.policies.network import NetworkPolicy
from evaluators.policies.outputs import Unreadable
from evaluators.policies.stages import Stage


class PredictorPolicy(NetworkPolicy):
    noun = "the policy's predict"
    call = "model.predict(x)"

    def __init__(
        self, model: Any, spaces: Spaces, stages: Sequence[Stage], deterministic: bool
    ) -> None:
        facts = {"kind": "function", "name": function_name(model)}
        super().__init__(model, facts, spaces, stages, deterministic)
        self._model = model
        self.samples_itself = has_parameter(model.predict, "deterministic")
        self._options = {"deterministic": deterministic} if self.samples_itself else {}
        if not accepts(model.predict, *self._options):
            raise self._refusal(
                Unreadable(
                    "takes neither a batch alone nor SB3's (observation, state, episode_start, "
                    "deterministic)"
                )
            )
        if not (deterministic or self.samples_itself) and hasattr(model, "sample_action"):
            raise ValueError(
                "the policy's predict cannot be told to sample, as deterministic=False "
                "(--stochastic) asks; pass evaluators.batched(model.sample_action)"
            )

    def _output(self, batch: Any) -> Any:
        return self._model.predict(batch, **self._options)
