"""The table of samples: a row for each public op, with its calls, its oracle and its tolerance.

`xlk check`, `xlk tune` and the tests all read it. table.py says how to write a row.
"""

# Each module adds its rows, and `xlk check` reports its families in this order.
from xlk.tools.samples import maps, reductions, filters, programs, pixelwise, detection, layers  # noqa: I001
from xlk.tools.samples import regions, motion, fitting, shapes
from xlk.tools.samples.table import ROWS, calls_for

__all__ = ["ROWS", "calls_for"]
