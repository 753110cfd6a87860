"""Shows a timeline with its video: as WebVTT subtitles, or drawn into an MP4."""

import bisect
import html
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from soar_jax.inference.answers import Segment
from soar_jax.runtime.storage import replacing
from soar_jax.runtime.terminal import printable
from soar_jax.video.footage import Footage
from soar_jax.video.transcoding import write_timed_mp4

_SHORT_SIDE = 720
_NAMED, _UNKNOWN, _IDLE = (0, 114, 178), (213, 94, 0), (70, 70, 70)


def webvtt(segments: Sequence[Segment]) -> str:
    """Returns subtitles with a cue for each segment that is not idle."""
    cues = [
        f"{_cue_time(segment.start)} --> {_cue_time(segment.end)}\n{html.escape(_one_line(segment), quote=False)}"
        for segment in segments
        if not segment.idle
    ]
    return "\n\n".join(["WEBVTT", *cues])


def write_annotated(footage: Footage, segments: Sequence[Segment], out: Path) -> None:
    """Writes the video, without sound, above its current answer and a bar of the whole timeline."""
    with replacing(out) as scratch:
        write_timed_mp4(scratch, _annotated_frames(footage, segments), footage.rate)


def _annotated_frames(footage: Footage, segments: Sequence[Segment]) -> Iterator[tuple[float, np.ndarray]]:
    size = footage.geometry.shrunk(_SHORT_SIDE)
    width = size[1]
    unit = 2 * max(width // 120, 4)  # the bar's height; the caption's is three times that
    starts = [segment.start for segment in segments]
    column_times = np.linspace(starts[0], segments[-1].end, width, endpoint=False)
    columns = [_colour(segments[number]) for number in np.searchsorted(starts, column_times, "right") - 1]
    bar = np.repeat(np.array([columns], np.uint8), unit, axis=0)
    shown = None
    for number, frame in footage.rgb_bytes(range(footage.frames), size):
        time = footage.clock.time_of(number)
        segment = segments[max(bisect.bisect_right(starts, round(time, 3)) - 1, 0)]
        if segment is not shown:
            shown = segment
            caption = _caption(segment, width, 3 * unit)
        picture = np.vstack([frame, caption, bar])
        cursor = min(int(np.searchsorted(column_times, time)), width - 2)
        picture[-unit:, cursor : cursor + 2] = 255
        yield time - footage.clock.origin, picture


def _caption(segment: Segment, width: int, height: int) -> np.ndarray:
    image = Image.new("RGB", (width, height), _colour(segment))
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), round(0.6 * height))
    ImageDraw.Draw(image).text((height // 4, height // 2), _one_line(segment), "white", font, anchor="lm")
    ImageDraw.Draw(image).line((0, height - 1, width, height - 1), "black", 2)
    return np.asarray(image)


def _colour(segment: Segment) -> tuple[int, int, int]:
    return _IDLE if segment.idle else _UNKNOWN if segment.unknown else _NAMED


def _one_line(segment: Segment) -> str:
    return printable(" ".join(segment.describe().split()))


def _cue_time(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
