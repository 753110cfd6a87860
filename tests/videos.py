"""Small video files for the tests."""

from fractions import Fraction

import av
import numpy as np

from soar_jax.data.video_sets import verify
from soar_jax.sources.listing import read_source
from soar_jax.video.files import File


def write_video(
    path,
    frames,
    codec="libx264",
    pix_fmt="yuv420p",
    options=None,
    aspect=None,
    turn=None,
    title=None,
    muxer=None,
    times=None,
    rate=25,
):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=muxer or {}) as container:
        if title:
            container.metadata["title"] = title
        stream = container.add_stream(codec, rate=rate, options=options or {})
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *frames.shape[1:3], pix_fmt
        context.bit_rate = 0 if "crf" in (options or {}) else 2_000_000
        if aspect:
            context.sample_aspect_ratio = Fraction(aspect)
        if turn:
            stream.set_display_rotation(*turn)
        if times is not None:
            context.time_base = Fraction(1, 1000)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            if times is not None:
                frame.pts, frame.time_base = round(1000 * times[number]), context.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def waves(count, height=48, width=64, seed=0):
    """Smooth, coloured and asymmetric, with no two frames alike."""
    rng = np.random.default_rng(seed)
    t, y, x, c = np.ogrid[:count, :height, :width, :3]
    phase = rng.uniform(0, 6, 3)[c] + 0.37 * t + 0.002 * t**2 + 4 * x / width + 2.5 * y / height * (c - 0.7)
    return (128 + 70 * np.sin(phase) + 30 * (x / width - y / height)).astype(np.uint8)


def decode_all(path):
    """Every frame in order, as FFmpeg's own converter gives it."""
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def write_classes(root, classes, per_class, seed=0, frames=10):
    for number, name in enumerate(classes):
        for i in range(per_class):
            size = (32 + 8 * (i % 2), 48 - 16 * (i % 3 == 2))
            write_video(root / name / f"{i}.mp4", waves(frames + i, *size, seed=[seed, number, i]))
    return root


def footage(path, **stretch):
    return File(str(path), **stretch).open()


def rgb_frames(video, numbers):
    return video.media.open().read(list(numbers))


def video_set(source, tolerance=0.05):
    return verify("train", read_source(str(source), "outliers"), 1, tolerance)


def mean_error(a, b):
    """The worst frame's mean difference."""
    assert a.shape == b.shape
    return np.abs(a.astype(float) - b).mean((1, 2, 3)).max()


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return str(root)


def write_image(path, frame):
    codec, pix_fmt = {".png": ("png", "rgb24"), ".tif": ("tiff", "rgb24")}.get(path.suffix, ("mjpeg", "yuvj420p"))
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width, encoder.pix_fmt, encoder.qmax = *frame.shape[:2], pix_fmt, 2
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(encoder.encode(av.VideoFrame.from_ndarray(frame, "rgb24"))[0]))


def damage_middle(path):
    """Writes a video that opens and starts well, and fails after a few frames."""
    write_video(path, waves(10))
    with av.open(str(path)) as container:
        positions = [packet.pos for packet in container.demux(video=0) if packet.size]
    content = bytearray(path.read_bytes())
    for position in positions[4:]:
        content[position : position + 4] = b"\xff" * 4
    path.write_bytes(content)
    return path
