"""What code generation knows about a device, as plain data, so that plans need no driver."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, TypeVar

from xlk.core.choices import BY_RULE, Choices
from xlk.core.dtypes import DType, compute_dtype, float64
from xlk.core.layout import Layout
from xlk.errors import OutOfMemoryError

T = TypeVar("T")
Vendor: TypeAlias = Literal["amd", "apple", "intel", "nvidia", "other"]


@dataclass(frozen=True)
class Target:
    schedule: Literal["cpu", "gpu"]  # the family of schedules, which XLK_SCHEDULE can force
    is_cpu: bool = True  # what the hardware really is
    vendor: Vendor = "other"  # of a GPU
    compute_units: int = 2
    vector_width: int = 8  # float32 lanes in a CPU register: 4, 8 or 16
    last_cache: int = 2**25  # bytes of the largest cache
    max_group: int = 256  # a power of two, at most 256
    local_memory: int = 32768  # bytes, at most 32 KiB
    fp64: bool = True
    max_allocation: int = 2**33
    # How the CPU multiplies four bytes at a time: exactly, or adding pairs in 16 bits on the way.
    byte_products: Literal["vnni", "pairs", None] = None
    pair_products: bool = False  # whether it multiplies bfloat16 twice as fast as float32
    # A general plan has kernels that serve every size: no extent or stride enters their source.
    general: bool = False
    # A warming plan is a general one that is built and never run. It also has the kernels that only
    # other sizes need, so its launches may be of any size and in any order.
    warming: bool = field(default=False, compare=False)  # as the kernels are the same
    # Text that is rendered for one choice holds for any other, as templates never see these.
    choices: Choices = field(default=BY_RULE, compare=False, repr=False)

    @property
    def registers(self) -> int:
        """How many vector registers a CPU has."""
        return 32 if self.vector_width == 16 else 16

    @property
    def streamed_bytes(self) -> int:
        """A result of this size would not stay in the cache, and is better written past it."""
        return min(max(self.last_cache // 2, 2**22), 2**24)

    @property
    def inline_math(self) -> bool:
        """Whether to use xlk's own maths: a call to a scalar built-in stops a loop vectorising."""
        return self.is_cpu and self.schedule == "cpu"

    def lanes(self, dtype: DType) -> int:
        """The width of the OpenCL vector of `dtype`'s compute type that fills a CPU register."""
        return min(16, self.vector_width * 4 // compute_dtype(dtype).itemsize)

    def choose(self, topic: str, about: object, candidates: Iterable[T]) -> T:
        """Behind `Plan.choose`. A general plan's kernels must not depend on what was tuned."""
        return (BY_RULE if self.general else self.choices).pick(topic, about, candidates)

    def every(self, chosen: T, *others: T) -> list[T]:
        """For a choice that even a general plan makes by size: a warming plan takes every way."""
        return list(dict.fromkeys([chosen, *others])) if self.warming else [chosen]

    def check_dtype(self, dtype: DType) -> None:
        if dtype == float64 and not self.fp64:
            raise TypeError("this device has no float64 (cl_khr_fp64); use float32")

    def check_allocation(self, layout: Layout) -> None:
        self.check_dtype(layout.dtype)
        if layout.nbytes > self.max_allocation:
            raise OutOfMemoryError(
                f"{layout.dtype} {layout.shape} takes {layout.nbytes:,} bytes; "
                f"the device's largest allocation is {self.max_allocation:,}"
            )
