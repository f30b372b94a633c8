"""Matrix products: operands come through loaders, and results leave through a store expression."""

from xlk.plans.gemm.cpu import panel_width
from xlk.plans.gemm.emit import emit_loaded, emit_product
from xlk.plans.gemm.loaders import Loader

__all__ = ["Loader", "emit_loaded", "emit_product", "panel_width"]
