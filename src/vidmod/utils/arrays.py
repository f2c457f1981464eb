"""Type aliases for NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float32]
type Image = NDArray[np.uint8]  # gray or RGB
type Pixels = NDArray[Any]  # rows, columns and optionally channels, at any bit depth
