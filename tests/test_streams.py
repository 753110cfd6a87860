"""Live sources, on servers that the tests run on loopback."""

import contextlib
import http.server
import itertools
import json
import signal
import socket
import subprocess
import sys
import threading
import time

import av
import numpy as np
import pytest
from commands import soar
from recordings import RATE, TRUTH, recorded_frames, with_rests, write_at_rate

from soar_jax import SoarError
from soar_jax.video.live import backlog, feed
from soar_jax.video.live.addresses import parse_address
from soar_jax.video.pictures import Geometry
from soar_jax.video.timed import TimedFrame


def summed_up(events):
    return [(e.start, e.end, e.label, e.unknown, pytest.approx(e.score, abs=2e-3)) for e in events if e.end is not None]


@pytest.fixture(scope="module")
def broadcast(tmp_path_factory):
    """The day's recording in a container that can be sent as it is made."""
    return write_at_rate(tmp_path_factory.mktemp("streams") / "day.ts", recorded_frames())


@contextlib.contextmanager
def camera(*connections):
    """Serves each connection in turn with a function of the handler, and gives the port."""
    turns = iter(connections)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with contextlib.suppress(OSError):
                next(turns, refuse)(self)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server.server_port
        server.shutdown()


def refuse(handler):
    handler.send_error(503)


def sending(content, then=lambda: None, **headers):
    def send(handler):
        handler.send_response(200)
        for name, value in headers.items():
            handler.send_header(name.replace("_", "-"), value)
        handler.end_headers()
        handler.wfile.write(content)
        then()

    return send


def test_a_stream_gives_the_events_of_the_file_and_tells_of_each_start_within_two_seconds(
    studio_model, broadcast, day_events
):
    content = broadcast.read_bytes()
    with camera(sending(content, Content_Length=len(content))) as port:
        events = list(studio_model.stream(f"http://127.0.0.1:{port}/"))
    assert [event.event for event in events] == ["start", "end"] * 3
    assert summed_up(events) == summed_up(day_events)
    assert all(0 < event.at - start < 2 for event, (_, start, _) in zip(events[::2], TRUTH, strict=True))


def test_an_iterator_of_frames_is_read_no_further_than_an_event_needs(studio_model):
    frames, given, reused = recorded_frames(), [], np.empty((96, 128, 3), np.uint8)

    def capture():
        for frame in frames:
            given.append(None)
            reused[:] = frame
            yield reused

    events = [(event, len(given)) for event in studio_model.stream(capture(), fps=RATE)]
    assert [count for _, count in events] == [round(RATE * event.at) for event, _ in events]
    expected = [each for each in studio_model.timeline(frames, fps=RATE) if not each.idle]
    assert summed_up(event for event, _ in events) == summed_up(expected)
    later = studio_model.stream(((100 + n / RATE, frame) for n, frame in enumerate(frames)), fps=RATE)
    assert next(later).start == pytest.approx(100 + expected[0].start)
    with pytest.raises(SoarError, match="must be later"):
        list(studio_model.stream([(1.0, frames[0]), (1.0, frames[1])]))


def test_it_outlives_a_server_that_stalls_drops_and_returns(studio_model, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(feed, "_PATIENCE", (5.0, 0.5))
    monkeypatch.setattr(feed, "_FIRST_WAIT", 0.05)
    actions = ["left", "right", "bounce"]
    takes = [write_at_rate(tmp_path / f"{name}.ts", with_rests(name, 9)).read_bytes() for name in actions]
    done = threading.Event()
    with camera(sending(takes[0], done.wait), sending(takes[1]), refuse, sending(takes[2], done.wait)) as port:
        stream = studio_model.stream(f"http://admin:s3cret@127.0.0.1:{port}/live?key=hunter2")
        ends = list(itertools.islice((event for event in stream if event.event == "end"), 3))
        stream.close()
        done.set()
    assert [event.label for event in ends] == actions
    assert all(earlier.end < later.start for earlier, later in itertools.pairwise(ends))
    assert caplog.text.count(f"http://127.0.0.1:{port} is back") == 2 and "Lost" in caplog.text
    assert "s3cret" not in caplog.text and "hunter2" not in caplog.text


def test_a_file_that_breaks_off_is_an_error_and_is_not_played_again(studio_model, broadcast):
    content = broadcast.read_bytes()
    with (
        camera(sending(content[: len(content) // 2], Content_Length=len(content))) as port,
        pytest.raises(SoarError, match="broke off"),
    ):
        list(studio_model.stream(f"http://127.0.0.1:{port}/"))


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://admin:s3cret@127.0.0.1:{}/live",
        "http://127.0.0.1:{}/user=admin&password=s3cret",
        "admin:s3cret@127.0.0.1:{}/live",
        "ftp://admin:s3cret@127.0.0.1:{}/live",
    ],
)
def test_a_source_that_cannot_be_opened_is_named_without_its_password(address, studio):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        status, output = soar("watch", "--workdir", studio / "run", address.format(unused.getsockname()[1]))
    assert status == 1 and "Error: " in output and "s3cret" not in output


@pytest.mark.parametrize("login", ["a:s3/cret@", "a:s3@cret@", "a:s3#cret@", "h/?password=s3@cret&x="])
def test_no_part_of_an_odd_password_is_shown(login):
    address = parse_address(f"rtsp://{login}camera.invalid/live")
    assert "s3" not in repr(address) and "cret" not in repr(address)


def test_a_playlist_cannot_make_it_open_other_addresses(studio_model):
    asked = []
    with camera(asked.append) as other:
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://127.0.0.1:{other}/a.ts\n#EXT-X-ENDLIST\n"
        with camera(sending(playlist.encode())) as port, pytest.raises(SoarError, match="Cannot read"):
            list(studio_model.stream(f"http://127.0.0.1:{port}/live.m3u8"))
    assert not asked


def timed(number):
    return TimedFrame(number / RATE, RATE, av.VideoFrame(8, 8), Geometry((8, 8)))


def test_a_camera_loses_the_frames_that_wait_too_long(monkeypatch):
    waiting, dropped = backlog.Backlog(), []
    for number in range(100):
        monkeypatch.setattr(backlog.time, "monotonic", lambda number=number: number / RATE)
        dropped.append(waiting.put(timed(number)))
    waiting.close()
    assert sum(dropped) == pytest.approx(8.1)
    assert [frame and round(frame.time * RATE) for frame in waiting] == [None, *range(81, 100)]


def test_a_recording_that_comes_faster_than_it_is_read_loses_nothing():
    waiting, sent = backlog.Backlog(), []

    def send():
        sent.extend(waiting.put(timed(number)) for number in range(300))
        waiting.close()

    threading.Thread(target=send, daemon=True).start()
    time.sleep(0.3)
    assert len(sent) <= 82
    assert [round(frame.time * RATE) for frame in waiting] == list(range(300)) and not any(sent)


def test_watch_follows_standard_input_and_ends_the_open_event_when_it_is_stopped(studio, tmp_path):
    unfinished = np.concatenate([with_rests("left", 3), with_rests("bounce", 4, after=0)])
    content = write_at_rate(tmp_path / "live.ts", unfinished).read_bytes()
    command = [sys.executable, "-c", "from soar_jax.cli import run; run()", "watch", "--json", "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*command, f"--workdir={studio / 'run'}"], **pipes) as process:
        process.stdin.write(content + 1000 * (b"\x47\x1f\xff\x10" + bytes(184)))  # empty packets fill its buffer
        process.stdin.flush()
        lines = [json.loads(process.stdout.readline()) for _ in range(3)]
        process.send_signal(signal.SIGTERM)
        lines += map(json.loads, process.stdout)
        assert process.wait() == 0, process.stderr.read()
    assert [line["event"] for line in lines] == ["start", "end"] * 2
    assert (lines[1]["source"], lines[1]["label"], lines[1]["unknown"]) == ("standard input", "left", False)


def test_watch_names_each_of_several_sources_and_goes_on_without_a_bad_one(studio, broadcast, tmp_path):
    (tmp_path / "bad.mp4").write_bytes(b"no video")
    status, output = soar("watch", "--workdir", studio / "run", broadcast, tmp_path / "bad.mp4")
    assert status == 1 and "bad.mp4: it is damaged" in output and f"{broadcast}  0:01.4 to 0:03.4  left" in output
