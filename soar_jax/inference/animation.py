"""Captions an explanation's frames, and writes them as a GIF or an MP4."""

from pathlib import Path

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from soar_jax.runtime.storage import replacing
from soar_jax.video.transcoding import write_mp4

HEIGHT = 256
_LINE_HEIGHT, _MARGIN = 20, 4


def captioned(picture: np.ndarray, size: tuple[int, int], *lines: str) -> Image.Image:
    """Resizes an RGB picture to a width and height, and puts lines of text below it. The first is the largest."""
    frame = Image.new("RGB", (size[0], size[1] + len(lines) * _LINE_HEIGHT + 2 * _MARGIN))
    frame.paste(Image.fromarray(picture.astype(np.uint8)).resize(size))
    for number, line in enumerate(lines):
        font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 11 if number else 15)
        place = (6, size[1] + _MARGIN + number * _LINE_HEIGHT + 1)
        ImageDraw.Draw(frame).text(place, " ".join(line.split()), "white", font)
    return frame


def write_animation(frames: list[Image.Image], rate: float, out: Path) -> None:
    """Writes frames at `rate` a second, in the format that the name's ending asks for."""
    with replacing(out) as scratch:
        if out.suffix.lower() == ".gif":
            frames[0].save(scratch, save_all=True, append_images=frames[1:], duration=1000 / rate, loop=0)
        else:
            write_mp4(scratch, np.array(frames), round(rate))
