"""Names for the types that both packages pass around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Keys = NDArray[np.uint64]
Bools = NDArray[np.bool_]
Array = NDArray[Any]
Range = tuple[float, float]
