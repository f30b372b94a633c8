"""The demo's stand-ins for a camera and a logo, drawn with Pillow. Colours come out as BGR(A)."""

from collections.abc import Iterator
from itertools import count

import numpy as np
from PIL import Image, ImageDraw, ImageFont

BADGE_SIDE = 512


def badge() -> np.ndarray:
    picture = Image.new("RGBA", (BADGE_SIDE, BADGE_SIDE), (200, 30, 50, 0))
    draw = ImageDraw.Draw(picture)
    draw.rounded_rectangle((16, 136, 496, 376), 60, (200, 30, 50, 215), "white", 10)
    draw.text((256, 256), "LIVE", "white", ImageFont.load_default(170), anchor="mm")
    return np.asarray(picture)[..., [2, 1, 0, 3]]


def green_screen(height: int, width: int) -> Iterator[np.ndarray]:
    """Endless frames of a robot that sways before an unevenly lit green screen."""
    picture = Image.new("RGBA", (1000, 1200))
    draw = ImageDraw.Draw(picture)
    steel, dark, amber = (196, 202, 214), (44, 50, 72), (255, 176, 48)
    draw.line((500, 90, 500, 240), dark, 28)
    draw.ellipse((455, 30, 545, 120), amber)
    draw.rectangle((420, 600, 580, 720), dark)
    draw.rounded_rectangle((130, 700, 870, 1400), 170, (70, 110, 200))
    draw.ellipse((420, 850, 580, 1010), amber, dark, 14)
    draw.rounded_rectangle((160, 350, 840, 500), 40, dark)
    draw.rounded_rectangle((220, 220, 780, 640), 110, steel)
    for left in (320, 560):
        draw.ellipse((left, 330, left + 120, 450), "white", dark, 38)
    draw.arc((370, 430, 630, 570), 20, 160, dark, 20)
    tall = max(1, height * 4 // 5)
    robot = picture.resize((max(1, tall * 5 // 6), tall), Image.Resampling.LANCZOS)

    light = np.linspace(1.0, 0.7, width)[:, None] * np.linspace(1.0, 0.85, height)[:, None, None]
    screen = Image.fromarray((light * (40, 215, 70)).astype(np.uint8))
    for number in count():
        frame = screen.copy()
        left = round(width * (0.5 + 0.06 * np.sin(number / 20)))
        frame.paste(robot, (left, height - tall), robot)
        yield np.ascontiguousarray(np.asarray(frame)[..., ::-1])
