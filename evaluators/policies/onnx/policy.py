"""An ONNX model as a `Policy`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evaluators.policies.base import Spaces
from evaluators.policies.network import NetworkPolicy
from evaluators.policies.onnx.inputs import Input, matched
from evaluators.policies.onnx.model import Model
from evaluators.policies.outputs import Unreadable, as_array
from evaluators.policies.stages import Stage
from mcp_gym.aliases import Array


class OnnxPolicy(NetworkPolicy):
    def __init__(
        self, model: Model, spaces: Spaces, stages: Sequence[Stage], deterministic: bool
    ) -> None:
        super().__init__(None, dict(model.origin), spaces, stages, deterministic)
        self._model = model
        self._inputs: list[Input] = []
        self.standard, self.samples_itself = model.draws is False, bool(model.draws)
        self.noun = model.origin.get("path", "the ONNX session")
        names = [item.name for item in model.session.get_inputs()]
        outputs = [item.name for item in model.session.get_outputs()]
        feed = ", ".join(f"{name!r}: ..." for name in names)
        if len(names) == 1:
            feed = f"{names[0]!r}: x.astype('float32')"
        self.call = f"session.run({outputs[:1]}, {{{feed}}})[0]  # an onnxruntime.InferenceSession"
        if len(outputs) != 1:
            problem = f"has the outputs {outputs}, and any may be the actions"
            raise self._refusal(Unreadable(problem, remedy="Export it with the actions alone"))

    def _output(self, batch: Any) -> Array:
        if not self._inputs:
            self._inputs = matched(self._model.session.get_inputs(), batch)
        feed = {item.name: item.values(batch) for item in self._inputs}
        size, count = self._inputs[0].rows, len(feed[self._inputs[0].name])
        if size is None:
            return self._run(feed)
        if size == 0:
            return np.stack([self._run(feed, row) for row in range(count)])
        # The last batch is filled up with its last row.
        places = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
        parts = [self._by_row(self._run(feed, rows), size) for rows in places]
        return np.concatenate(parts)[:count]

    def _run(self, feed: dict[str, Array], rows: Any = slice(None)) -> Array:
        chosen = {name: values[rows, ...] for name, values in feed.items()}
        return as_array(self._model.session.run(None, chosen)[0])
