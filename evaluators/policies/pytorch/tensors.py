"""A batch of observations as the tensors that a module takes."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import torch
from gymnasium import spaces

from evaluators.policies.stages import PolicyInput
from mcp_gym.aliases import Space

Tensors: TypeAlias = torch.Tensor | dict[str, "Tensors"] | tuple["Tensors", ...]


class Placement(NamedTuple):
    """Where a module's weights are, and in what precision."""

    device: torch.device
    dtype: torch.dtype

    @classmethod
    def of(cls, module: torch.nn.Module) -> "Placement":
        tensors = [*module.parameters(), *module.buffers()]
        floats = [tensor for tensor in tensors if tensor.is_floating_point()]
        device = tensors[0].device if tensors else torch.device("cpu")
        dtype = floats[0].dtype if floats else torch.get_default_dtype()
        return cls(device, dtype)

    def tensors(self, batch: PolicyInput, space: Space | None) -> Tensors:
        """The batch on this device, with its floats and flags in this precision.

        Other integers stay as they are: only the module knows whether to scale or embed them.
        """
        if isinstance(batch, Mapping):
            return {key: self.tensors(part, _subspace(space, key)) for key, part in batch.items()}
        if isinstance(batch, tuple):
            return tuple(self.tensors(part, _subspace(space, i)) for i, part in enumerate(batch))
        if batch.dtype.kind == "f" or isinstance(space, spaces.MultiBinary):
            return torch.as_tensor(batch, dtype=self.dtype, device=self.device)
        return torch.as_tensor(batch, device=self.device)


def _subspace(space: Space | None, key: str | int) -> Space | None:
    """None for a part that an env gives but does not declare."""
    if isinstance(space, spaces.Dict):
        return space.spaces.get(key)  # type: ignore[arg-type]  # a key need not be a string
    if isinstance(space, spaces.Tuple) and isinstance(key, int) and key < len(space):
        return space[key]
    return None
