"""What resizing and warping share: taps, rounding, and the shuffles between pixels and lanes.

On a CPU a vector holds one channel of several output pixels. `Reads` takes interleaved pixels
apart into such vectors, and `Sampler.interleaved` puts them together again.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from xlk import dtypes
from xlk.codegen import ctype
from xlk.codegen.ctype import CType
from xlk.codegen.kernel import KernelBuilder
from xlk.codegen.view import View
from xlk.dtypes import DType
from xlk.layout import ceil_div
from xlk.plans.elementwise import emit_copy
from xlk.plans.plan import Plan
from xlk.target import Target

# Along each axis. An area has as many as it covers, which is a run-time number.
TAPS = {"nearest": 1, "linear": 2, "cubic": 4, "lanczos4": 8, "area": 0}
MAX_EXTENT = 2**24  # a float holds every pixel's coordinate
_GROUP_WIDTH = 16

Swizzle = tuple[str, list[str]]  # a vector's name, and its lanes


@dataclass(frozen=True)
class Sampler:
    interpolation: str
    dtype: DType
    channels: int
    lanes: int

    @property
    def taps(self) -> int:
        return TAPS[self.interpolation]

    @property
    def before(self) -> int:
        """How many taps come before the pixel at or below the sample."""
        return max(self.taps // 2 - 1, 0)

    @property
    def fraction_bits(self) -> int:
        """Of a byte that has been interpolated into a short. More than two taps can overshoot."""
        return 7 if self.taps <= 2 else 6

    @property
    def vector(self) -> CType:
        return CType(dtypes.float32, self.lanes)

    @property
    def packs(self) -> bool:
        """Whether a pixel's channels are put into one word before they are interleaved."""
        return self.dtype == dtypes.uint8 and self.channels > 1

    def representable(self, code: str) -> str:
        """The float nearest to `code` that a pixel can hold."""
        if dtypes.is_float(self.dtype):
            return ctype.rounded(code, self.dtype)
        return ctype.saturate(code, dtypes.float32, self.dtype)

    def level(self, code: str, width: int) -> str:
        """Words with the rounded and saturated integer in their low half, and above it 0x4b00."""
        t = CType(dtypes.float32, width)
        if self.taps not in (1, 2):  # those stay between their taps
            code = f"xlk_pixel_range_{t}({code}, {dtypes.finite_range(self.dtype)[1]})"
        return f"as_{t.unsigned}({code} + 0x1p23f)"

    def rounded(self, code: str, width: int = 1) -> str:
        """Floats, as the output's hook takes them."""
        if dtypes.is_float(self.dtype):
            return code
        return CType(self.dtype, width).cast(self.level(code, width))

    def interleaved(self) -> list[tuple[int, int, str]]:
        """A vector of pixels in memory order, as the start, width and value of each store."""
        if self.channels == 1:
            return [(0, self.lanes, self.rounded("pixel0", self.lanes))]
        order = [(lane, c) for lane in range(self.lanes) for c in range(self.channels)]
        stores, start = [], 0
        while start < len(order):
            widest = 16 if self.packs else self.lanes
            width = next(n for n in (widest, 8, 4) if n <= len(order) - start)
            part = order[start : start + width]
            if self.packs:
                names = (f"quad{lane // 4}.s{lane % 4 * 4 + c:x}" for lane, c in part)
                value = f"(uchar{width})({', '.join(names)})"
            else:
                names = (f"pixel{c}.s{lane:x}" for lane, c in part)
                value = self.rounded(f"(float{width})({', '.join(names)})", width)
            stores.append((start, width, value))
            start += width
        return stores


@dataclass(frozen=True)
class Chunk:
    """1, 2 or 4 words that each lane loads at once, and their transposition into `word{n}`.

    The shuffles stay within blocks of four lanes, where each is one instruction.
    """

    start: int  # in words
    words: int
    itemsize: int
    lanes: int

    @property
    def type(self) -> CType:
        return CType.parse({1: "uint", 2: "ulong", 4: "uint4"}[self.words])

    @property
    def part_type(self) -> CType:
        return self.type.vector(self.lanes // 2 if self.words == 2 else self.lanes)

    def load(self, address: str) -> str:
        address = f"{address} + {self.start * 4 // self.itemsize}"
        count = self.words * 4 // self.itemsize
        return f"vload{count}(0, {address})" if count > 1 else f"*({address})"

    @property
    def parts(self) -> list[tuple[str, list[int]]]:
        """Each vector that is loaded, and the lanes whose words it holds."""
        if self.words == 1:
            return [(f"word{self.start}", list(range(self.lanes)))]
        return [
            (
                f"part{self.start + n}",
                [i for i in range(self.lanes) if i % 4 * self.words // 4 == n],
            )
            for n in range(self.words)
        ]

    @property
    def shuffles(self) -> list[Swizzle]:
        parts, halves, words = (
            [f"{kind}{self.start + n}" for n in range(self.words)]
            for kind in ("part", "pairs", "word")
        )
        if self.words == 1:
            return []
        if self.words == 2:
            return self._unzip(words, parts)
        return [
            *self._unzip(halves[:2], parts[:2]),
            *self._unzip(halves[2:], parts[2:]),
            *self._unzip(words[::2], halves[::2]),
            *self._unzip(words[1::2], halves[1::2]),
        ]

    def _unzip(self, names: list[str], sources: list[str]) -> list[Swizzle]:
        """The even lanes of two vectors, and their odd lanes."""
        blocks = range(0, self.lanes, 4)
        return [
            (
                name,
                [f"{x}.s{block + odd:x}{block + odd + 2:x}" for block in blocks for x in sources],
            )
            for odd, name in enumerate(names)
        ]


@dataclass(frozen=True)
class Reads:
    """How each lane reads `pixels` neighbouring pixels of `dtype`, as whole words."""

    dtype: DType
    channels: int
    pixels: int
    lanes: int

    @property
    def chunks(self) -> list[Chunk]:
        size = self.dtype.itemsize
        total = ceil_div(self.pixels * self.channels * size, 4)
        return [
            Chunk(start, {1: 1, 2: 2}.get(total - start, 4), size, self.lanes)
            for start in range(0, total, 4)
        ]

    @property
    def reach(self) -> int:
        """The pixels that the loads touch, which may be more than are wanted."""
        size = 4 * sum(chunk.words for chunk in self.chunks)
        return ceil_div(size, self.channels * self.dtype.itemsize)

    def element(self, index: int) -> str:
        t, size = CType(dtypes.float32, self.lanes), self.dtype.itemsize
        word, byte = divmod(index * size, 4)
        if self.dtype == dtypes.float32:
            return f"as_{t}(word{word})"
        bits = f"word{word} >> {8 * byte} & {2 ** (8 * size) - 1}U"
        if dtypes.is_float(self.dtype):
            return ctype.decode(t.of("ushort").cast(bits), self.dtype, self.lanes)
        return t.cast(f"as_{t.signed}({bits})")


def joined(image: View) -> View | None:
    """`(H, W, C)` as `(H, W * C)`, if each row is dense."""
    (height, width, channels), (pitch, step, unit) = image.shape, image.strides
    if (width > 1 and step != channels) or (channels > 1 and unit != 1):
        return None
    return image.restride((height, width * channels), (pitch, 1))


def dense_rows(plan: Plan, image: View) -> View:
    """The image with dense rows: itself, or else a copy."""
    if joined(image):
        return image.restride(image.shape, (image.strides[0], image.shape[2], 1))
    copy = plan.scratch(image.shape, image.dtype)
    emit_copy(plan, image, copy)
    return copy


@contextmanager
def in_dense_rows(plan: Plan, source: View, result: View) -> Iterator[tuple[View, View]]:
    """Gives a general plan both images with dense rows, so that its kernels can count on that."""
    if not plan.target.general:
        yield source, result
        return
    dense = result if joined(result) else plan.scratch(result.shape, result.dtype)
    yield dense_rows(plan, source), dense_rows(plan, dense)
    if dense is not result:
        emit_copy(plan, dense, result)


def dense_axes(image: View) -> tuple[int, ...]:
    """The axes to fix in the source: those within a row, if that is dense or has been `joined`."""
    if image.ndim == 2:
        return (1,)
    if image.strides[1] != image.shape[2]:
        return ()
    return (1, 2) if image.strides[2] == 1 else (1,)


def check_extents(source: View, height: int, width: int) -> None:
    if max(*source.shape[:2], height, width) > MAX_EXTENT:
        sizes = f"{source.shape[:2]} and {(height, width)}"
        raise ValueError(f"heights and widths must be at most {MAX_EXTENT}, not {sizes}")
    if height and width and not source.size:
        raise ValueError(f"an empty {source.shape[:2]} image has no pixels to sample")


def pixel_group(target: Target) -> tuple[int, int]:
    """The columns and rows of a GPU's work-group."""
    across = min(_GROUP_WIDTH, target.max_group)
    return across, min(_GROUP_WIDTH, target.max_group // across)


def launch_pixels(kernel: KernelBuilder, body: str, height: int, width: int) -> None:
    """The GPU way: a work-item for each pixel, and some beyond the edges."""
    across, down = pixel_group(kernel.target)
    kernel.launch_groups(body, (ceil_div(width, across), ceil_div(height, down)), (across, down))
