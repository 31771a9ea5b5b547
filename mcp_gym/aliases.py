"""Names for the types that both packages pass around."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import gymnasium
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Keys = NDArray[np.uint64]
Bools = NDArray[np.bool_]
Array = NDArray[Any]
#: The least and the greatest value, either of which may be infinite.
Range = tuple[float, float]

# An env may observe and accept anything at all, so these two name a role and not a structure.
Observation: TypeAlias = Any
Action: TypeAlias = Any
Info = Mapping[str, Any]
Env: TypeAlias = gymnasium.Env[Observation, Action]
Space: TypeAlias = gymnasium.Space[Any]
