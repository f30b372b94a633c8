"""One frame of a virtual studio: key, feather, blur, blend, overlay and grade."""

import numpy as np

import xlk
from xlk import image

# For BGR. Each row sums to about 1, and gives a little more saturation and warmth.
GRADE = np.array([[1.06, -0.08, -0.03], [-0.03, 1.07, -0.04], [-0.03, -0.08, 1.15]], np.float32)
GAMMA = np.rint(255 * np.linspace(0, 1, 256) ** 0.9).astype(np.uint8)
# A pixel is wholly subject until its green passes blue and red by this, and then fades out.
KEY_START, KEY_SLOPE = 20, 4
ROCKING = 0.25  # the overlay's widest angle, in radians


@xlk.jit
def compose(frame, background, overlay, placement, grade, gamma, box=None, out=None):
    """`frame` has a subject before a green screen. `placement` moves `overlay` into the picture,
    where it stays within `box`: left, top, right and bottom. Returns the result, or fills `out`."""
    blue, green, red = frame[..., 0], frame[..., 1], frame[..., 2]
    excess = green.astype(xlk.int16) - xlk.maximum(blue, red)
    key = xlk.saturate_cast(255 - (excess - KEY_START) * KEY_SLOPE, xlk.uint8)
    alpha = image.gaussian_blur(image.erode(key, 5), 2.0, 9)

    behind = image.gaussian_blur(background, 4.0, 17)
    scene = image.blend(frame, behind, alpha)

    left, top, right, bottom = box or (0, 0, None, None)
    part = scene[top:bottom, left:right]
    if box:
        placement = placement - xlk.asarray([[0, 0, left], [0, 0, top]], placement.dtype)
    layer = image.warp_affine(overlay, placement, height=part.shape[0], width=part.shape[1])
    image.over(layer, part, out=part)
    result = image.lut(image.transform_color(scene, grade), gamma, out=out)
    return result if out is None else None


def placement(number: int, side: int, centre: tuple[float, float], scale: float) -> np.ndarray:
    """The matrix that rocks a square overlay about `centre`, for frame `number`."""
    angle = ROCKING * np.sin(number / 12)
    turn = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return np.column_stack([turn, centre - turn @ (side / 2, side / 2)]).astype(np.float32)


def box(side: int, centre: tuple[float, float], scale: float) -> tuple[int, ...]:
    """The box that the overlay stays in while it rocks."""
    reach = scale * (side / 2 + 1) * (np.cos(ROCKING) + np.sin(ROCKING)) + 1
    return tuple(max(0, int(at + sign * reach)) for sign in (-1, 1) for at in centre)
