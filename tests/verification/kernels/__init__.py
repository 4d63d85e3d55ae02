"""Hand-written NumPy kernels: right ones in several styles, and wrong ones with the mistakes that people make."""

from tests.verification.kernels import elementary, layers
from tests.verification.kernels.table import RIGHT, WRONG

__all__ = ["RIGHT", "WRONG", "elementary", "layers"]
