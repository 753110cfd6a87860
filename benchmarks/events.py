"""Measures timelines, streams and the service, with a trained model.

python benchmarks/events.py WORKDIR recordings TABLE    # F1, and whether a stream agrees with the file
python benchmarks/events.py WORKDIR streams CLIPS       # four 720p cameras, with action a quarter of the time
python benchmarks/events.py WORKDIR idle CLIPS          # an idle hour at 720p, against decoding it
python benchmarks/events.py WORKDIR memory CLIPS        # ten hours through `soar watch`
python benchmarks/events.py WORKDIR service CLIPS       # 16 clients, against `predict` on the same clips

CLIPS is a source of trimmed actions from a fixed camera.
"""

import argparse
import concurrent.futures
import http.server
import itertools
import json
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np
from long_video import repeat_video

import soar_jax
from soar_jax.experiment.recordings import compare_timelines, read_recordings
from soar_jax.report.summary import event_lines
from soar_jax.scoring.events import event_metrics
from soar_jax.sources.listing import read_videos
from soar_jax.video.transcoding import write_timed_mp4

_SOAR = [sys.executable, "-c", "from soar_jax.cli import run; run()"]
_CAMERA_X264 = {"crf": "23", "preset": "veryfast", "g": "50", "bf": "0"}
_GRAIN = 2.0  # grey levels
_HD, _HD_RATE = (1280, 720), 25


def recordings(workdir: str, table: str, _scratch: Path) -> None:
    """Scores the events, and follows each recording again as a stream."""
    model = soar_jax.load(workdir)
    listed = read_recordings(table)
    comparisons = compare_timelines(model, listed)
    print(*event_lines(event_metrics(comparisons)), sep="\n")
    same = 0
    delays, first_guesses = [], []
    for recording, comparison in zip(listed, comparisons, strict=True):
        events = list(model.stream(recording.file.path))
        answers = [None if event.unknown else event.label for event in events]
        ended = [(event.start, event.end, answer) for event, answer in zip(events, answers, strict=True)][1::2]
        same += ended == comparison.found
        first_guesses += [guess == final for guess, final in zip(answers[::2], answers[1::2], strict=True)]
        for true in comparison.true:
            told = [event.at for event in events[::2] if true.start - 1 < event.start < true.end]
            delays.append(min(told, default=np.inf) - true.start)
    print(f"The stream gives the file's events in {same} of {len(listed)} recordings.")
    print(f"A start is told {np.median(delays):.2f} s after the true one, and at most {max(delays):.2f} s.")
    print(f"The first guess is the final answer in {np.mean(first_guesses):.0%} of the events.")


def streams(workdir: str, clips: str, scratch: Path, cameras: int = 4, takes: int = 4) -> None:
    """Sends videos over loopback at their own pace, and sees how late `soar watch` tells of their events."""
    video = _film(scratch / "camera.mp4", _takes(clips, takes, _HD, _HD_RATE, rest_share=3), _HD_RATE)
    began: dict[int, float] = {}

    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            number = int(self.path[1:])
            if number in began:  # `watch` comes back once the video is over
                return
            time.sleep(3 * (number - 1))  # so that the cameras' actions do not coincide
            self.send_response(200)
            self.end_headers()
            began[number] = time.monotonic()
            with av.open(str(video)) as source, av.open(self.wfile, "w", "mpegts", buffer_size=1316) as out:
                stream = out.add_stream_from_template(source.streams.video[0])
                for packet, pts in _packets(source):
                    time.sleep(max(began[number] + float(pts * packet.time_base) - time.monotonic(), 0))
                    packet.stream = stream
                    out.mux(packet)
            time.sleep(600)

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Camera)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    addresses = [f"http://127.0.0.1:{server.server_port}/{number + 1}" for number in range(cameras)]
    command = [*_SOAR, "watch", "--json", f"--workdir={workdir}", *addresses]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watch:
        assert watch.stdout and watch.stderr
        (deadline := threading.Timer(_seconds(video) + 3 * cameras + 60, watch.terminate)).start()
        lags = []
        for event in map(json.loads, itertools.islice(watch.stdout, 2 * cameras * takes)):
            lags.append(time.monotonic() - began[int(event["source"].rpartition("#")[2])] - event["at"])
        busy = _cpu_seconds(watch.pid) / (time.monotonic() - began[1])
        deadline.cancel()
        watch.terminate()
        drops = watch.stderr.read().count("Dropped")
    print(f"{cameras} streams of {_seconds(video):.0f} s: {len(lags) // 2} of {cameras * takes} events, {drops} drops")
    print(f"Behind the video by {np.median(lags):.1f} s, at most {max(lags):.1f} s. Cores in use: {busy:.2f}")


def idle(workdir: str, clips: str, scratch: Path, minutes: int = 60) -> None:
    """Times the timeline of a still picture with grain, and plain decoding of the same file."""
    still = next(_takes(clips, 1, _HD, _HD_RATE, rest_share=0))
    piece = _film(scratch / "piece.mp4", itertools.repeat(still, 10 * _HD_RATE), _HD_RATE)
    video = repeat_video(piece, scratch / "idle.mp4", 6 * minutes)
    model = soar_jax.load(workdir)
    start = time.perf_counter()
    with av.open(str(video)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        frames = sum(1 for _ in container.decode(video=0))
    decoding = time.perf_counter() - start
    segments = list(model.timeline(video))
    timeline = time.perf_counter() - start - decoding
    print(f"{frames} frames: decoding {decoding:.0f} s, the timeline {timeline:.0f} s, {timeline / decoding:.2f}x")
    print(f"{sum(not segment.idle for segment in segments)} events")


def memory(workdir: str, clips: str, scratch: Path, hours: int = 10) -> None:
    """Pipes a long video with two actions an hour to `soar watch`, and prints its memory after each hour."""
    size, rate = (320, 240), 10
    take = list(_takes(clips, 1, size, rate, rest_share=0))
    busy, quiet = (
        _film(scratch / name, iter(frames + [take[-1]] * (30 * rate - len(frames))), rate)
        for name, frames in (("busy.mp4", take), ("quiet.mp4", []))
    )
    with subprocess.Popen([*_SOAR, "watch", f"--workdir={workdir}", "-"], stdin=subprocess.PIPE) as watch:
        assert watch.stdin
        with av.open(watch.stdin, "w", "nut") as out:
            for number in range(120 * hours):
                with av.open(str(quiet if number % 60 else busy)) as source:
                    if not number:
                        stream = out.add_stream_from_template(source.streams.video[0])
                    for packet, pts in _packets(source):
                        packet.pts = packet.dts = pts + round(30 * number / packet.time_base)
                        packet.stream = stream
                        out.mux(packet)
                if number % 120 == 119:
                    pages = int(Path(f"/proc/{watch.pid}/statm").read_text().split()[1])
                    print(f"After {number // 120 + 1} hours: {pages * 4096 / 1e9:.3f} GB", flush=True)


def service(workdir: str, clips: str, _scratch: Path, clients: int = 16) -> None:
    """Compares the service's answers and speed with those of a warm model on the same files."""
    paths = [video.media.name for video in read_videos(clips)]
    model = soar_jax.load(workdir)
    model.warm_up()
    start = time.perf_counter()
    expected = list(model.predict_all(paths))
    direct = time.perf_counter() - start
    bodies = [Path(path).read_bytes() for path in paths]
    damaged = [body[: len(body) // 2] for body in bodies[: max(len(bodies) // 9, 1)]]
    order = np.random.default_rng(0).permutation(len(bodies) + len(damaged))
    with subprocess.Popen([*_SOAR, "serve", f"--workdir={workdir}", "--port=0"], stdout=subprocess.PIPE) as server:
        assert server.stdout
        address = server.stdout.readline().split()[-1].decode()

        def ask(number: int) -> dict | int:
            try:
                return json.load(urllib.request.urlopen(f"{address}/v1/predict", [*bodies, *damaged][number]))
            except urllib.error.HTTPError as error:
                return error.code

        start = time.perf_counter()
        with concurrent.futures.ThreadPoolExecutor(clients) as pool:
            replies = dict(zip(order, pool.map(ask, order), strict=True))
        served = time.perf_counter() - start
        server.terminate()
    agreeing = sum(_agrees(replies[number], answer) for number, answer in enumerate(expected))
    refused = sum(replies[len(bodies) + number] == 422 for number in range(len(damaged)))
    print(f"{agreeing} of {len(bodies)} answers agree, and {refused} of {len(damaged)} damaged files got 422.")
    print(f"predict {direct:.1f} s, the service {served:.1f} s: {direct / served:.0%} of predict's throughput")


def _agrees(reply: dict | int, answer: object) -> bool:
    if not (isinstance(reply, dict) and isinstance(answer, soar_jax.Prediction)):
        return False
    is_close = abs(reply["score"] - answer.score) < 1e-3
    return is_close and (reply["label"], reply["unknown"]) == (answer.label, answer.unknown)


def _takes(clips: str, count: int, size: tuple[int, int], rate: int, rest_share: float) -> Iterator[np.ndarray]:
    """Yields RGB frames of some clips, each between rests that last `rest_share` times as long as it does."""
    videos = read_videos(clips)
    for video in videos[:: len(videos) // count][:count]:
        footage = video.media.open()
        numbers = np.arange(0, footage.frames, footage.rate / rate).astype(int).tolist()
        rest = round(rest_share * len(numbers) / 2)
        frames = [cv2.resize(frame, size) for frame in footage.read(numbers)]
        yield from [frames[0]] * rest + frames + [frames[-1]] * rest


def _film(path: Path, frames: Iterator[np.ndarray], rate: int) -> Path:
    """Adds a sensor's grain to frames, and encodes them as a camera would."""
    first = next(frames)
    rng = np.random.default_rng(0)
    grains = itertools.cycle([rng.normal(0, _GRAIN, first.shape).round().astype(np.int16) for _ in range(7)])
    grainy = (cv2.add(frame, next(grains), dtype=cv2.CV_8U) for frame in itertools.chain([first], frames))
    write_timed_mp4(path, ((number / rate, frame) for number, frame in enumerate(grainy)), rate, _CAMERA_X264)
    return path


def _packets(source: av.container.InputContainer) -> Iterator[tuple[av.Packet, int]]:
    return ((packet, packet.pts) for packet in source.demux(video=0) if packet.pts is not None)


def _seconds(video: Path) -> float:
    with av.open(str(video)) as container:
        return (container.duration or 0) / av.time_base


def _cpu_seconds(pid: int) -> float:
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / 100


if __name__ == "__main__":
    parts = {part.__name__: part for part in (recordings, streams, idle, memory, service)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workdir")
    parser.add_argument("part", choices=parts)
    parser.add_argument("source")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[options.part](options.workdir, options.source, Path(folder))
