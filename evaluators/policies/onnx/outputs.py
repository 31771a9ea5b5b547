"""Which of an ONNX model's outputs holds the actions, if it also has values or the like."""

from collections.abc import Sequence

from gymnasium.spaces import Box, Discrete, MultiDiscrete
from onnxruntime import NodeArg

from evaluators.policies.outputs import Unreadable
from mcp_gym.aliases import Space

_NAMES_OF_ACTIONS = ("action", "actions")


def output_with_actions(outputs: Sequence[NodeArg], space: Space) -> str:
    """The name of the only output, or of the only one that is named as actions or could be them."""
    named = [output for output in outputs if output.name.lower() in _NAMES_OF_ACTIONS]
    fitting = [output for output in outputs if _could_be_actions(output, space)]
    for candidates in (outputs, named, fitting):
        if len(candidates) == 1:
            return str(candidates[0].name)
    names = [output.name for output in outputs]
    raise Unreadable(
        f"has the outputs {names}, and it is not plain which is the actions",
        remedy="Export it with the actions alone, or name that output 'actions' (output_names=)",
    )


def _could_be_actions(output: NodeArg, space: Space) -> bool:
    if isinstance(space, Discrete | MultiDiscrete):
        return "int" in output.type
    if not isinstance(space, Box):
        return True
    # An axis whose size the file leaves open could have any, but the first may be the batch.
    sizes = output.shape
    if not sizes or not all(isinstance(size, int) for size in sizes[1:]):
        return True
    expected = _without_ones(space.shape)
    return expected in (_without_ones(sizes), _without_ones(sizes[1:]))


def _without_ones(shape: Sequence[object]) -> list[object]:
    return [size for size in shape if size != 1]
