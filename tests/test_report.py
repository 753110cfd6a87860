"""report.html, as a browser shows it."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from synthetic import make_sets

from soar_jax.config import default_config, flatten
from soar_jax.experiment.workdir import Workdir
from soar_jax.report import figures, gallery
from soar_jax.report.page import RunSummary, write_report
from soar_jax.scoring.analysis import analyse
from soar_jax.scoring.scores import SCORES

MARKUP = ["<img src=x onerror=run()>", "</td><script>run()</script>", '"&amp; $x^$ {{7*7}}', "_跳ぶ\x1b", "a" * 200]
PROBE = """<script>
function run() { document.body.dataset.ran = "yes"; }
addEventListener("load", () => { document.title = JSON.stringify({
    ran: document.body.dataset.ran || "no",
    scripts: document.scripts.length,
    images: document.images.length,
    broken: [...document.images].filter(image => !image.naturalWidth).length,
    overflow: document.documentElement.scrollWidth - innerWidth,
    text: document.body.innerText,
}); });
</script>"""


class BlackPictures:
    explanation = ""

    def still(self, name, row):
        return gallery.Still(np.zeros((8, 8, 3)), 1)

    def insights(self, chosen):
        return [gallery.Insight(*video, {"Frame": np.zeros((8, 8, 3))}) for video in chosen]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Of 101 classes, of which the first are named in markup and get most things wrong."""
    folder, classes = Workdir(tmp_path_factory.mktemp("report")), MARKUP + [f"Action{n:03d}" for n in range(96)]
    reference, sets = make_sets(classes, features=40, per_class=2)
    sets["test"].logits[:10] = 3 * sets["test"].logits[10:20]
    analysis = analyse(sets, reference, classes, SCORES, "uncertainty", {})
    counts = {name: len(outputs.ids) for name, outputs in sets.items()}
    metrics = analysis.metrics | {"step": 1, "views": {"clips": 2, "crops": 1}, "videos": counts}
    metrics |= {"passed_over": {"test": [MARKUP[1]]}, "overlap": [], "notes": []}
    metrics["unreadable"] = {"test": {MARKUP[0]: "it is empty"}}
    config = default_config()
    config.data.train = "/home/private/clips"
    write_report(
        folder.report, RunSummary("run", classes, flatten(config), [], []), metrics, analysis, sets, BlackPictures()
    )
    return folder.report, metrics


def test_the_page_stands_alone_and_names_every_class(report):
    page = report[0].read_text()
    assert {address[:11] for address in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:image/"}
    assert "/home/private" not in page and len(page) < 3e6
    plots = [ElementTree.fromstring(base64.b64decode(svg)) for svg in re.findall(r'svg\+xml;base64,([^"]*)', page)]
    texts = {text for plot in plots for text in plot.itertext()}
    assert {MARKUP[2], "_跳ぶ?", *(f"Action{n:03d}" for n in range(96))} <= texts


def test_a_browser_shows_markup_in_names_as_text(report, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    # The page's policy forbids all scripts. Without it, this tests the escaping alone.
    page = re.sub(r"<meta http-equiv[^>]*>", lambda _: PROBE, report[0].read_text())
    (tmp_path / "page.html").write_text(page)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    command = [browser, *flags.split(), "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", (tmp_path / "page.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom, re.DOTALL)[1]))
    assert (seen["ran"], seen["scripts"], seen["broken"]) == ("no", 1, 0)
    assert seen["images"] > 10 and seen["overflow"] <= 0
    assert [name for name in MARKUP[:3] if name not in seen["text"]] == []
    assert f"AUROC of {100 * report[1]['unknown']['unknown']['uncertainty']['auroc']:.1f}%" in seen["text"][:900]


@pytest.mark.filterwarnings("error:Mismatched number of handles")
@pytest.mark.parametrize(("unknown", "last"), [(0, "Known, coloured by class"), (10, "Unknown")])
def test_the_map_names_unknown_videos_only_if_it_has_them(unknown, last):
    features = np.random.default_rng(0).standard_normal((40 + unknown, 8))
    figure = figures.feature_map(features[:40], np.arange(40) % 2, features[40:], ["a", "b"])
    assert figure.legends[0].get_texts()[-1].get_text().strip() == last
