"""A batch of observations as the tensors that a module takes."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import torch
from gymnasium import Space
from gymnasium.spaces import MultiBinary


class Placement(NamedTuple):
    """Where a module's weights are, and in what precision."""

    device: torch.device
    dtype: torch.dtype

    @classmethod
    def of(cls, module: torch.nn.Module) -> "Placement":
        tensors = list(chain(module.parameters(), module.buffers()))
        floats = [tensor for tensor in tensors if tensor.is_floating_point()]
        device = tensors[0].device if tensors else torch.device("cpu")
        return cls(device, floats[0].dtype if floats else torch.get_default_dtype())

    def tensors(self, batch: Any, space: Any) -> Any:
        """Whole numbers stay whole: only the module knows whether to scale or embed them."""
        if isinstance(batch, Mapping):
            return {key: self.tensors(part, _part_of(space, key)) for key, part in batch.items()}
        if isinstance(batch, tuple):
            return tuple(self.tensors(part, _part_of(space, i)) for i, part in enumerate(batch))
        is_real = batch.dtype.kind == "f" or isinstance(space, MultiBinary)
        return torch.as_tensor(batch, dtype=self.dtype if is_real else None, device=self.device)


def _part_of(space: Any, key: object) -> Space[Any] | None:
    """None for a part that an env gives but does not declare."""
    try:
        part: Space[Any] = space[key]
    except (LookupError, TypeError):
        return None
    return part
