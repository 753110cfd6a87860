"""`soar review`: its page in Chromium, its guards, and the table of decisions."""

import contextlib
import csv
import os
import shutil
import subprocess
import sys

import httpx
import numpy as np
import pytest
from commands import soar
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect, sync_playwright
from recordings import CLASSES, fit, with_rests, write_at_rate
from runs import metrics_of

import soar_jax
from soar_jax.experiment.review.grouping import condense, group
from soar_jax.experiment.review.session import Review
from soar_jax.sources.decisions import NO_ACTION, OUTLIERS, Decision, read_decisions, write_decisions

MARKUP = "<img src=x onerror=document.title='ran'>"
PATIENCE = 90_000  # milliseconds
pytestmark = pytest.mark.usefixtures("no_more_reports")


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    """Six clips of an unknown action, one of a known one, a still one and a damaged one."""
    folder = tmp_path_factory.mktemp("new")
    for seed in range(6):
        write_at_rate(folder / f"{MARKUP if seed == 5 else 'circle'}{seed}.mp4", with_rests("circle", seed, 3, 3))
    write_at_rate(folder / "left.mp4", with_rests("left", [0, 4], 4, 4))
    write_at_rate(folder / "stand.mp4", with_rests("stand", 7, 3, 3))
    (folder / "broken.mp4").write_bytes(b"no video")
    return folder


@pytest.fixture
def workdir(studio, tmp_path):
    return shutil.copytree(studio / "run", tmp_path / "run")


@contextlib.contextmanager
def reviewing(workdir, *videos):
    command = [sys.executable, "-c", "from soar_jax.cli import run; run()", "review", "--no-browser"]
    with subprocess.Popen([*command, f"--workdir={workdir}", *videos], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(line for line in process.stdout if line.startswith("Review at")).split()[-1]
        finally:
            process.kill()


def opened(workdir, *videos):
    review = Review(str(workdir), list(map(str, videos)))
    review.start(lambda: soar_jax.load(workdir))
    review.wait()
    assert review.status().error == ""
    return review


def updated(review, rejection=0.05):
    review.update(rejection)
    review.wait()
    assert review.status().error == ""


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    flags = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
        page.set_default_timeout(PATIENCE)
        expect.set_options(timeout=PATIENCE)
        faults = []
        page.on("pageerror", lambda fault: faults.append(fault))
        yield page
    assert faults == []


def test_from_unknown_clips_to_a_new_class_an_undo_and_a_killed_server(page, workdir, new):
    videos = {path: path.read_bytes() for path in new.iterdir()}
    with reviewing(workdir, new) as address:
        page.goto(address)
        circles = page.locator(".card", has_text="circle")
        expect(circles).to_have_count(5)
        expect(page.locator(".card", has_text=MARKUP)).to_have_count(1)
        expect(page.get_by_text("1 video cannot be read")).to_be_visible()
        expect(page.get_by_text("Nothing moves in 1 more clip")).to_be_visible()
        expect(circles.first.locator("img")).not_to_have_js_property("naturalWidth", 0)

        for card in circles.all():
            card.focus()
            page.keyboard.press("Space")
        page.keyboard.press("l")
        page.keyboard.type("<b>round</b>\n")
        expect(page.locator("#saved")).to_have_text("Saved 5 clips as <b>round</b>.")
        page.get_by_role("button", name="Update model").click()
        counts = page.locator("#figures tr", has_text="Training videos").locator("td")
        expect(counts).to_have_text(["12", "17"])
        answer = soar_jax.load(workdir).predict(new / f"{MARKUP}5.mp4")
        assert answer.label == "<b>round</b>" and page.title() == "Review"

        page.get_by_role("button", name="Undo the last update").click()
        expect(counts).to_have_text(["17", "12"])
        assert soar_jax.load(workdir).classes == CLASSES
        assert_guarded(address, new)
    expect(page.get_by_text("The server does not answer")).to_be_visible()

    with reviewing(workdir, new) as address:
        page.goto(address)
        expect(page.locator("#changes")).to_have_text("5 changes not yet in the model")
        page.keyboard.press("3")
        expect(page.get_by_role("listbox", name="<b>round</b>").get_by_role("option")).to_have_count(5)
    assert {path: path.read_bytes() for path in new.iterdir()} == videos


def assert_guarded(address, new):
    with httpx.Client(base_url=address, trust_env=False) as client:
        for name, value in {
            "Origin": "http://other.test",
            "Host": "other.test",
            "Sec-Fetch-Site": "cross-site",
        }.items():
            assert client.get("/review/layout", headers={name: value}).status_code == 403
            assert client.post("/review/update", json={"rejection": 0.1}, headers={name: value}).status_code == 403
        for route in (f"/review/preview/{new / 'left.mp4'}", f"/review/preview/{'0' * 16}", "/page/..%2Freview.py"):
            assert client.get(route).status_code == 404
        assert client.post("/review/decisions", json={"labels": {str(new / "left.mp4"): "left"}}).status_code == 409


def test_the_training_command_uses_the_decisions(workdir, studio, new):
    review = opened(workdir, new)
    unknown = {review.layout.cards[key].name: key for keys in review.layout.groups for key in keys}
    circles = [key for name, key in unknown.items() if "circle" in name]
    assert "left" not in review.layout.cards[review.similar(circles[:1])[0]].name
    review.decide(dict.fromkeys(circles[:3], "round") | {circles[3]: NO_ACTION, circles[4]: " LEFT "})
    assert review.ledger().decisions[circles[4]].label == "left"
    review.decide({circles[4]: None})
    status, output = fit(studio, workdir)
    assert status == 0 and "New classes (1): round" in output and f"New sets (1): {OUTLIERS}" in output
    assert metrics_of(workdir)["videos"]["train"] == 15


def test_the_slider_foretells_what_an_update_does(workdir, new):
    review = opened(workdir, new)
    foretold = next(effect for effect in review.layout.effects if effect.rejection == 0.4)
    updated(review, 0.4)
    assert foretold.known == round(12 * review.layout.figures.rejected) > 0
    assert foretold.clips == sum(map(len, review.layout.groups))


def test_an_unknown_event_of_a_long_recording_can_be_taught(workdir, tmp_path):
    actions = ["circle", "left", "circle", "bounce", "circle", "right", "left"]
    write_at_rate(tmp_path / "long.mp4", np.concatenate([with_rests(a, 50 + n) for n, a in enumerate(actions)]))
    review = opened(workdir, tmp_path / "long.mp4")
    events = {key: review.video(key).media.stretch for keys in review.layout.groups for key in keys}
    circles = [key for key, (start, end) in events.items() if actions[int((start + end) / 10)] == "circle"]
    assert len(circles) == 3 and review.layout.clips == 7
    review.decide(dict.fromkeys(circles, "round"))
    updated(review)
    assert soar_jax.load(workdir).predict(with_rests("circle", 9, 3, 3), fps=10).label == "round"


def test_a_misfiled_video_is_listed_first_and_can_be_corrected(studio, tmp_path):
    shutil.copytree(studio / "clips", tmp_path / "clips")
    (tmp_path / "clips" / "left" / "0.mp4").rename(tmp_path / "clips" / "bounce" / "stray.mp4")
    status, output = fit(tmp_path, tmp_path / "run", **{"focus.weights": studio / "encoder"})
    assert status == 0 and "doubts the label of" in output
    suspect = metrics_of(tmp_path / "run")["suspects"][0]
    assert suspect == {"id": "bounce/stray.mp4", "label": "bounce", "answer": "left"}
    review = opened(tmp_path / "run")
    first = review.layout.doubted[0]
    assert review.layout.cards[first].name == "bounce/stray.mp4"
    review.decide({first: "left"})
    updated(review)
    assert review.status().before.accuracy < review.layout.figures.accuracy == 1


def test_what_cannot_learn_is_refused_at_once(finished, workdir, tmp_path):
    assert "trained a network" in soar("review", "--workdir", finished[0])[1]
    assert soar("export", "--workdir", workdir, "--out", tmp_path / "export")[0] == 0
    assert "is an export" in soar("review", "--workdir", tmp_path / "export")[1]
    assert "no video file in absent" in soar("review", "--workdir", workdir, "absent")[1]
    (workdir / "decisions.csv").write_text("path,start,end,label\na.mp4,5,2,left\n")
    assert "line 2: the end, 2, must come after" in soar("review", "--workdir", workdir)[1]


NAMES = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=8) | st.just("'=1+1")


@given(st.lists(NAMES, min_size=1, max_size=4))
def test_any_class_survives_the_table_and_is_no_formula(tmp_path_factory, labels):
    folder = tmp_path_factory.mktemp("table").resolve()
    decisions = [Decision(f"{folder}{os.sep}a, {n}.mp4", n / 3, None, label, label) for n, label in enumerate(labels)]
    write_decisions(folder / "decisions.csv", decisions)
    assert read_decisions(folder / "decisions.csv") == decisions
    rows = list(csv.reader((folder / "decisions.csv").read_text("utf-8-sig").splitlines()))[2:]
    assert not any(cell.startswith(("=", "+", "-", "@")) for row in rows for cell in row)


@pytest.mark.parametrize("count", [0, 1, 2, 40, 1500])
def test_groups_hold_each_video_once_and_only_one_kind(count):
    rng = np.random.default_rng(0)
    kinds = np.arange(count) % 3 if count > 2 else np.zeros(count, int)
    embeddings = rng.normal(size=(3, 100))[kinds] + 0.5 * rng.normal(size=(count, 100))
    groups = group(condense(embeddings.__getitem__, count))
    assert sorted(row for rows in groups for row in rows) == list(range(count))
    assert all(len(set(kinds[rows])) == 1 for rows in groups) and len(groups) <= 9
