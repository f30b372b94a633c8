"""Weights in 8 or 4 bits, and products with them."""

from xlk.quant.functions import qmatmul, quantize
from xlk.quant.tensor import QuantizedTensor

__all__ = ["QuantizedTensor", "qmatmul", "quantize"]
