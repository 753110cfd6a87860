"""`soar serve`, as a real process on loopback."""

import concurrent.futures
import contextlib
import dataclasses
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time

import httpx
import numpy as np
import pytest
from commands import soar
from fastapi.testclient import TestClient
from recordings import CLASSES, fit, with_rests, write_at_rate
from videos import write_video

from soar_jax.inference.model import Model
from soar_jax.web.answering import Answerer
from soar_jax.web.app import make_app
from soar_jax.web.uploads import Limits


@contextlib.contextmanager
def serving(workdir, *flags, **environment):
    command = [sys.executable, "-c", "from soar_jax.cli import run; run()", "serve", "--port=0", *flags]
    command.append(f"--workdir={workdir}")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        try:
            address = process.stdout.readline().removeprefix("Ready at ").strip()
            with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
                yield client, process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def client(studio):
    with serving(studio / "run", "--max-megabytes=1", "--max-seconds=20", "--max-requests=16") as (client, _):
        yield client


@contextlib.contextmanager
def begun_upload(client, size, header="Accept: */*"):
    """A request whose body is still to come. It has been admitted, since the server has asked for that body."""
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        lines = ["POST /v1/predict HTTP/1.1", "Host: localhost", f"Content-Length: {size}", "Expect: 100-continue"]
        connection.sendall("\r\n".join([*lines, header, "", ""]).encode())
        assert b"100 Continue" in connection.recv(1000)
        yield connection


def test_it_is_ready_on_loopback_and_describes_itself(client, studio_model):
    assert client.base_url.host == "127.0.0.1" and client.get("/healthz").json() == {"ready": True}
    facts = client.get("/v1/model").json()
    assert (facts["classes"], facts["threshold"], facts["limits"]["seconds"]) == (CLASSES, studio_model.threshold, 20)
    description = client.get("/openapi.json").json()
    assert set(description["paths"]) == {"/v1/predict", "/v1/timeline", "/v1/model", "/healthz"}
    assert "stranger" in description["components"]["schemas"]["VideoAnswer"]["properties"]


def test_many_clients_get_the_answers_of_predict_beside_damaged_uploads(client, studio, studio_model):
    clips = sorted((studio / "clips").rglob("*.mp4"))
    bodies = [clip.read_bytes() for clip in clips]
    damaged = [bodies[0][: len(bodies[0]) // 2], b"", b"no video", bytes(3000)]
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda body: client.post("/v1/predict", content=body), damaged + bodies))
    assert [reply.status_code for reply in replies] == [422] * 4 + [200] * 12
    assert not any("soar-" in reply.text for reply in replies[:4])  # the server's temporary folder
    for reply, answer in zip(replies[4:], studio_model.predict_all(clips), strict=True):
        found = reply.json()
        assert set(found) == {"path", *dataclasses.asdict(answer)}
        assert (found["label"], found["unknown"]) == (answer.label, answer.unknown)
        assert found["score"] == pytest.approx(answer.score, abs=1e-3)


def test_a_form_gives_the_timeline_and_its_file_name_stays_text(client, studio, day_events):
    name = "../../<b>day.mp4"
    segments = client.post("/v1/timeline", files={"video": (name, (studio / "day.mp4").read_bytes())}).json()
    found = [(each["path"], each["start"], each["label"]) for each in segments if not each["idle"]]
    assert found == [(name, each.start, each.label) for each in day_events]


def test_it_opens_no_path_that_a_request_names(client, studio):
    clip = studio / "clips" / "left" / "0.mp4"
    for body in (str(clip), f"ffconcat version 1.0\nfile '{clip}'\n", f"#EXTM3U\n#EXTINF:1,\nfile://{clip}\n"):
        assert client.post("/v1/predict", content=body, params={"path": str(clip)}).status_code == 422
    assert client.post("/v1/predict", files={"file": (None, str(clip))}).status_code == 400


def test_uploads_past_a_limit_are_refused(client, tmp_path):
    long = write_at_rate(tmp_path / "long.mkv", np.zeros((210, 16, 16, 3), np.uint8)).read_bytes()
    large = write_video(
        tmp_path / "large.mov", np.zeros((1, 2400, 4096, 3), np.uint8), "mjpeg", "yuvj420p"
    ).read_bytes()
    unannounced = (bytes(100_000) for _ in range(11))
    for body, cause in ((bytes(1_000_001), "1 MB"), (unannounced, "1 MB"), (long, "20 s"), (large, "pixels")):
        reply = client.post("/v1/predict", content=body)
        assert reply.status_code == 413 and cause in reply.json()["detail"]


def test_requests_past_the_queue_are_refused_until_there_is_room(client):
    with contextlib.ExitStack() as waiting:
        for _ in range(16):
            waiting.enter_context(begun_upload(client, 100))
        reply = client.post("/v1/predict", content=b"x")
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "1") and client.get("/healthz").is_success
    time.sleep(0.5)
    assert client.post("/v1/predict", content=b"x").status_code == 422


@pytest.mark.parametrize(
    "headers", [{"Host": "site.invalid"}, {"Origin": "https://site.invalid"}, {"Sec-Fetch-Site": "cross-site"}]
)
def test_another_web_site_cannot_ask(headers, client):
    assert client.get("/v1/model", headers=headers).status_code == 403
    assert client.post("/v1/predict", content=b"x", headers=headers).status_code == 403


def test_it_does_not_start_beyond_loopback_without_a_token_or_on_a_taken_port(client, studio, monkeypatch):
    monkeypatch.delenv("SOAR_TOKEN", raising=False)
    monkeypatch.setattr(socket.socket, "listen", lambda *_: pytest.fail("it listens"))
    for flag, remedy in (("--host=0.0.0.0", "$SOAR_TOKEN"), (f"--port={client.base_url.port}", "another --port")):
        status, output = soar("serve", "--workdir", studio / "run", flag)
        assert status == 1 and remedy in output


def test_requests_that_wait_together_are_encoded_together(studio, monkeypatch):
    answerer, sizes, decoded = Answerer(str(studio / "run")), [], threading.Semaphore(0)
    decode, answer_all = Model.decode, Model.answer_all

    def busy_at_first(model, videos):
        for _ in range(0 if sizes else 5):
            decoded.acquire()
        time.sleep(0.2)
        sizes.append(len(videos))
        return answer_all(model, videos)

    monkeypatch.setattr(Model, "decode", lambda *given: (decode(*given), decoded.release())[0])
    monkeypatch.setattr(Model, "answer_all", busy_at_first)
    body = (studio / "clips" / "left" / "0.mp4").read_bytes()
    with (
        TestClient(make_app(answerer, Limits(1, 20, 8), ""), base_url="http://localhost") as local,
        concurrent.futures.ThreadPoolExecutor(5) as pool,
    ):
        labels = [
            reply.json()["label"] for reply in pool.map(lambda _: local.post("/v1/predict", content=body), "12345")
        ]
    assert labels == ["left"] * 5 and len(sizes) <= 2


def test_with_a_token_it_takes_up_a_new_model_and_drains_without_dropping_a_request(studio, tmp_path, no_more_reports):
    run = shutil.copytree(studio / "run", tmp_path / "run")
    clips = shutil.copytree(studio / "clips", tmp_path / "clips")
    for seed in range(3):
        body = write_at_rate(clips / "circle" / f"{seed}.mp4", with_rests("circle", seed, 3, 3)).read_bytes()
    with serving(run, SOAR_TOKEN="s3cret") as (client, process), concurrent.futures.ThreadPoolExecutor(1) as pool:
        for header in ({}, {"Authorization": "Bearer wrong"}):
            assert client.post("/v1/predict", content=body, headers=header).status_code == 401
        assert client.get("/healthz").is_success
        client.headers["Authorization"] = "Bearer s3cret"
        update = pool.submit(fit, studio, run, **{"data.train": clips})
        labels, deadline = [], time.monotonic() + 300
        while "circle" not in labels and time.monotonic() < deadline and (not update.done() or update.result()[0] == 0):
            labels.append(client.post("/v1/predict", content=body).raise_for_status().json()["label"])
            time.sleep(0.3)
        assert labels[0] != "circle" == labels[-1] and update.result()[0] == 0

        with begun_upload(client, len(body), "Authorization: Bearer s3cret") as connection:
            process.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            connection.sendall(body)
            assert b'"label":"circle"' in connection.makefile("rb").read()
        assert process.wait(30) == 0
