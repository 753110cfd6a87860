"""Small looping pictures of clips. A browser plays those, whatever format the video has."""

import io

from PIL import Image

from soar_jax.data.motion.viewer import SECONDS, SPARSE, MotionViewer
from soar_jax.video.media import Media

_BOX = (256, 192)


def preview(media: Media, moving: bool) -> bytes:
    """Encodes the frames that `focus` looks at, brightened as it sees them, or only the middle one, as WebP."""
    footage = media.open()
    viewer = MotionViewer()
    (frames,) = viewer.frames(footage, viewer.views(footage))
    pictures = [Image.fromarray(frame) for frame in (frames[SPARSE] if moving else frames[[len(frames) // 2]])]
    for picture in pictures:
        picture.thumbnail(_BOX, Image.Resampling.BILINEAR)
    milliseconds = round(1000 * min(SECONDS, footage.frames / footage.rate) / len(pictures))
    file = io.BytesIO()
    first, *others = pictures
    # With a key frame for each, the encoder does not try every frame in two ways.
    first.save(
        file, "webp", save_all=True, append_images=others, duration=max(milliseconds, 40), method=0, kmin=0, kmax=1
    )
    return file.getvalue()
