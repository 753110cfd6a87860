"""Makes a long video quickly, by copying a short one's packets."""

from pathlib import Path

import av


def repeat_video(piece: Path, path: Path, times: int) -> Path:
    with av.open(str(path), "w") as whole:
        for repeat in range(times):
            with av.open(str(piece)) as source:
                stream = whole.streams.video[0] if repeat else whole.add_stream_from_template(source.streams.video[0])
                shift = repeat * (source.streams.video[0].duration or 0)
                for packet in source.demux(video=0):
                    if packet.pts is not None and packet.dts is not None:
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        whole.mux(packet)
    return path
