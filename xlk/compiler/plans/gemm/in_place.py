"""The CPU's product for short sums over a small right operand: nothing is packed or kept."""

from __future__ import annotations

from xlk.compiler.codegen.view import View
from xlk.compiler.plans.gemm.loaders import Panels
from xlk.compiler.plans.gemm.product import Product, ProductKernel
from xlk.compiler.plans.gemm.tiles import Tile
from xlk.compiler.plans.plan import Plan
from xlk.core import dtypes
from xlk.core.layout import ceil_div, round_up

_MAX_DEPTH = 1024
# The bytes of the right operand. A plain matrix is walked in strides, so it has to be in the cache.
_MAX_PACKED, _MAX_PLAIN = 2**21, 2**19
_BLOCK_BYTES = 2**13  # of the rows that an item takes
_MIN_WORK = 2**17  # multiply-adds that repay waking another core
_STORE_COST = 8  # in multiply-adds


def suits(product: Product) -> bool:
    """For packed weights this goes by them alone, so that rounding does not depend on the rows."""
    a, b = product.a, product.b
    if not isinstance(a, View) or not a.dtype == product.dtype == dtypes.float32:
        return False
    if product.k > _MAX_DEPTH or (a.strides[-2] != 1 and product.k > 1):
        return False
    size = product.k * product.n * product.dtype.itemsize
    if isinstance(b, Panels):
        return size <= _MAX_PACKED
    return isinstance(b, View) and b.dtype == a.dtype and b.strides[-1] == 1 and size < _MAX_PLAIN


def _share_out(plan: Plan, product: Product, tile: Tile) -> dict[str, int]:
    """An item takes a run of row tiles, which stay in the cache while it walks the columns. If `b`
    is the larger operand it takes a run of all the tiles, column by column, so that each core reads
    only a part of that. The runs are even, and as many for each core."""
    cores = plan.target.compute_units
    row_tiles, column_tiles = ceil_div(product.m, tile.height), ceil_div(product.n, tile.width)
    work = product.m * column_tiles * tile.width * (product.k + _STORE_COST)
    items = max(1, min(work // _MIN_WORK, ceil_div(8 * cores, product.batches)))
    items = plan.choose_count("product items", items)
    by_columns = product.n > product.m
    tiles = row_tiles * (column_tiles if by_columns else 1)
    if not by_columns:
        most_rows = max(4, _BLOCK_BYTES // (product.k * product.dtype.itemsize * tile.height))
        items = max(items, ceil_div(row_tiles, most_rows))
    items = min(tiles, round_up(items, cores) if items > 1 else 1)
    return {"row_tiles": row_tiles, "tiles": tiles, "by_columns": by_columns, "runs": items}


def emit(plan: Plan, product: Product) -> None:
    """If `a` is narrow, each term is several products: see `bytes.py` and `conv/pairs.py`."""
    assert isinstance(product.a, View)
    tile = plan.choose("product tile", Tile.candidates(plan.target, product.dtype, product.n))
    # In a narrow layer each multiply has its own load, which is slower with an index register. So
    # the rows are a constant apart, and as they then take no registers, there can be more.
    is_layer = isinstance(product.b, Panels) or product.weights == "b"
    is_compact = 0 < product.a.strides[-1] <= 2 * product.k * max(1, product.a.strides[-2])
    is_constant = is_layer and is_compact and tile.vectors == 1
    if is_constant:
        tile = tile.taller(plan.target)
    if product.m < tile.height or plan.target.general:
        tile, is_constant = tile._replace(height=1), False
    sharing = _share_out(plan, product, tile)

    frame = ProductKernel(plan, product)
    frame.kernel.sizes(**sharing)
    body = frame.render(
        "in_place_cpu",
        a=frame.loader("a", fixed=[-1] if is_constant else []),
        b=frame.loader("b", along_k=False),
        tile=tile,
        ragged=product.n % tile.lanes != 0,
        depth=product.k if is_constant else None,
    )
    frame.kernel.launch_items(body, product.batches * sharing["runs"])
