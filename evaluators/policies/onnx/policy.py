"""An ONNX model as a `Policy`."""

from collections.abc import Sequence

import numpy as np

from evaluators.policies.base import ActTogether, Spaces, padded_indices, round_size
from evaluators.policies.network import NetworkPolicy
from evaluators.policies.onnx.inputs import NO_BATCH_AXIS, Input, match_inputs
from evaluators.policies.onnx.model import OnnxModel
from evaluators.policies.onnx.outputs import output_with_actions
from evaluators.policies.outputs import Unreadable, as_array
from evaluators.policies.stages import PolicyInput, Stage
from mcp_gym.aliases import Array, Ints


class OnnxPolicy(NetworkPolicy):
    """An ONNX model, whose batch size may be free, fixed or absent."""

    def __init__(
        self, model: OnnxModel, spaces: Spaces, stages: Sequence[Stage], deterministic: bool
    ) -> None:
        super().__init__(spaces, dict(model.origin), stages=stages, deterministic=deterministic)
        inputs = [argument.name for argument in model.session.get_inputs()]
        outputs = [argument.name for argument in model.session.get_outputs()]
        self.subject = model.origin.get("path", "the ONNX session")
        self.example_call = _example_call(inputs, outputs)
        self.standard = model.draws is False
        self.samples_itself = model.draws is True
        self._model = model
        self._inputs: list[Input] = []  # they are matched to the first batch
        try:
            self._output_name = output_with_actions(model.session.get_outputs(), spaces.action)
        except Unreadable as problem:
            raise self._refusal(problem) from None

    def for_states(self, count: int) -> ActTogether | None:
        return None if self._model.draws else super().for_states(count)

    def _output(self, batch: PolicyInput) -> Array:
        if not self._inputs:
            self._inputs = match_inputs(self._model.session.get_inputs(), batch)
        feed = {item.name: item.values(batch) for item in self._inputs}
        first = self._inputs[0]
        size = first.batch_size
        if size is None:
            return self._run(feed)
        count = len(feed[first.name])
        if size == NO_BATCH_AXIS:
            return np.stack([self._run(_select(feed, row)) for row in range(count)])
        outputs = []
        for rows in padded_indices(count, round_size(count, size)).reshape(-1, size):
            output = self._run(_select(feed, rows))
            outputs.append(self._checked_rows(output, size))
        return np.concatenate(outputs)[:count]

    def _run(self, feed: dict[str, Array]) -> Array:
        (output,) = self._model.session.run([self._output_name], feed)
        return as_array(output)


def _select(feed: dict[str, Array], rows: int | Ints) -> dict[str, Array]:
    # The ellipsis keeps a single number an array, which the runtime insists on.
    return {name: values[rows, ...] for name, values in feed.items()}


def _example_call(inputs: list[str], outputs: list[str]) -> str:
    if len(inputs) == 1:
        feed = f"{inputs[0]!r}: x.astype('float32')"
    else:
        feed = ", ".join(f"{name!r}: ..." for name in inputs)
    return f"session.run({outputs[:1]}, {{{feed}}})[0]  # an onnxruntime.InferenceSession"
