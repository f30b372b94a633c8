"""What the functions of motion share: frames as grey levels, and the teams that work on them."""

from __future__ import annotations

from dataclasses import dataclass

from xlk.compiler.codegen import expression as ex
from xlk.compiler.codegen.ctype import CType
from xlk.compiler.codegen.kernel import KernelBuilder
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.color.pixels import Pixels, dot
from xlk.compiler.plans.geometry.sampler import check_extents, dense_rows
from xlk.compiler.plans.images import image
from xlk.compiler.plans.plan import Plan
from xlk.core import dtypes
from xlk.core.target import Target


def two_frames(plan: Plan) -> tuple[View, View]:
    """The first two operands, checked, as `(H, W, C)`."""
    before, after = image(plan.tensor(0), "before"), image(plan.tensor(1), "after")
    if before.shape != after.shape:
        shapes = f"{plan.tensor(0).shape} and {plan.tensor(1).shape}"
        raise ValueError(f"before and after must have one shape, not {shapes}")
    if before.dtype != after.dtype:
        raise TypeError(
            f"before and after must have one dtype, not {before.dtype} and {after.dtype}"
        )
    check_extents(before.shape, 0, 0)
    return before, after


def grey(plan: Plan, x: View) -> View:
    """An image as `(H, W)`, with dense rows. Red and blue count alike, so that their order does not
    matter, and alpha does not count."""
    if x.shape[2] < 3:
        return dense_rows(plan, x[..., :1])[..., 0]
    levels, pixels = plan.scratch(x.shape[:2], x.dtype), Pixels(plan, x.shape[:2])
    colour = tuple(pixels.channels(x, range(3)))
    if dtypes.is_float(x.dtype):
        pixels.store(levels, dot((0.25, 0.5, 0.25), colour))
    else:
        pixels.store(levels, ex.Operation("({0} + 2 * {1} + {2} + 2) >> 2", colour, x.dtype))
    pixels.emit()
    return levels


def float_vector(target: Target) -> CType:
    """A CPU's register of floats. A GPU's work-item takes one float."""
    return CType(dtypes.float32, target.vector_width if target.schedule == "cpu" else 1)


@dataclass(frozen=True)
class Team:
    """Those who share a piece of work: a GPU's work-group, or the lanes of one item of a CPU."""

    type: CType
    members: int
    is_group: bool

    @staticmethod
    def of(target: Target, members: int) -> Team:
        is_group = target.schedule == "gpu"
        members = min(members, target.max_group) if is_group else 1
        return Team(float_vector(target), members, is_group)

    def launch(self, kernel: KernelBuilder, body: str, teams: int) -> None:
        if self.is_group:
            kernel.launch_groups(body, (teams,), (self.members,))
        else:
            kernel.launch_items(body, teams)
