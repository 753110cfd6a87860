"""What each command does with its arguments. Heavy imports wait until it runs, so that help is instant."""

import os
import sys
import threading
import webbrowser
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path

from ml_collections import ConfigDict

from soar_jax.config import check_values, config_name, default_config, load_config, overridden
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.terminal import say

Overrides = dict[str, str]
USUAL_LIMITS = 500, 3600, 64  # of the service: an upload's megabytes and seconds, and the requests that may wait


def train(options: Namespace, overrides: Overrides) -> None:
    """Trains or resumes a run, and evaluates it."""
    config, workdir = _experiment(options, overrides)
    from soar_jax.experiment.train import train_and_evaluate

    train_and_evaluate(config, workdir)


def prepare(options: Namespace, overrides: Overrides) -> None:
    """Stores a run's weights and scene labels ahead of training."""
    config, workdir = _experiment(options, overrides)
    from soar_jax.experiment.train import prepare

    prepare(config, workdir)


def evaluate(options: Namespace, overrides: Overrides) -> None:
    """Measures a run or an export, and writes its report."""
    _start_process(options)
    from soar_jax.experiment.exports.measuring import evaluate_folder

    evaluate_folder(options.workdir, overrides)


def calibrate(options: Namespace, overrides: Overrides) -> None:
    """Gives the model of a run or an export a new threshold."""
    _start_process(options)
    from soar_jax.experiment.exports.calibrating import calibrate_export
    from soar_jax.experiment.exports.opening import is_export
    from soar_jax.experiment.recalibrate import recalibrate

    (calibrate_export if is_export(options.workdir) else recalibrate)(options.workdir, overrides)
    say("`predict` uses it from now on. `evaluate` brings the report up to date.")


def predict(options: Namespace, overrides: Overrides) -> int:
    """Prints answers for videos. Returns 1 if any could not be read."""
    _refuse_settings(overrides, "predict, which uses the settings of the threshold")
    _start_process(options)
    from soar_jax.cli.answers import Wishes, print_answers
    from soar_jax.inference.model import load

    style = next((name for name in ("json", "csv", "vtt") if vars(options)[name]), "table")
    timeline = options.timeline or options.vtt or options.annotate
    if timeline and options.explain:
        raise SoarError("--explain draws one clip. For a timeline, use --annotate.")
    drawings = None
    if options.explain:
        drawings = Path(options.out or "explanations"), options.format
    elif options.annotate:
        drawings = Path(options.out or "annotated"), "mp4"
    return int(print_answers(load(options.workdir), options.videos, Wishes(style, timeline, drawings)) > 0)


def watch(options: Namespace, overrides: Overrides) -> int:
    """Prints the events of live sources. Returns 1 if any could not be read."""
    _refuse_settings(overrides, "watch, which uses the settings of the threshold")
    _start_process(options)
    from soar_jax.cli.watching import named_sources, watch
    from soar_jax.inference.model import load

    sources = named_sources(options.sources)
    return int(watch(load(options.workdir), sources, options.json) > 0)


def serve(options: Namespace, overrides: Overrides) -> None:
    """Answers over HTTP until it is stopped."""
    _refuse_settings(overrides, "serve, which uses the settings of the threshold")
    from soar_jax.web.guard import is_loopback

    token = os.environ.get("SOAR_TOKEN", "").strip()
    if not (token or is_loopback(options.host)):
        raise SoarError(f"Other machines can reach {options.host}. Put a long secret in $SOAR_TOKEN for them to send.")
    if not (options.max_megabytes > 0 and options.max_seconds > 0 and options.max_requests > 0):
        raise SoarError("--max-megabytes, --max-seconds and --max-requests must be above 0.")
    _start_process(options)
    from soar_jax.web import server
    from soar_jax.web.answering import Answerer
    from soar_jax.web.app import make_app
    from soar_jax.web.uploads import Limits

    limits = Limits(options.max_megabytes, options.max_seconds, options.max_requests)
    with server.reserved_port(options.host, options.port) as listener:
        app = make_app(Answerer(options.workdir), limits, token)
        say(f"Ready at {server.address_of(listener)}")
        server.run(app, listener)


def review(options: Namespace, overrides: Overrides) -> None:
    """Serves the review page until it is stopped."""
    _refuse_settings(overrides, "review, which uses the settings of the run")
    _start_process(options)
    from soar_jax.experiment.review.session import Review
    from soar_jax.web import server
    from soar_jax.web.answering import Answerer
    from soar_jax.web.app import make_app
    from soar_jax.web.review import add_review
    from soar_jax.web.uploads import Limits

    session = Review(options.workdir, options.videos)
    with server.reserved_port("127.0.0.1", options.port) as listener:
        answerer = Answerer(options.workdir)
        add_review(app := make_app(answerer, Limits(*USUAL_LIMITS), token=""), session)
        session.start(lambda: answerer.model)
        say(f"Review at {(address := server.address_of(listener))}")
        if options.browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        server.run(app, listener)


def export(options: Namespace, overrides: Overrides) -> None:
    """Writes a model folder to hand on."""
    _refuse_settings(overrides, "export")
    from soar_jax.inference.export import export

    export(options.workdir, _local(options.out))
    say(f"Saved {options.out}")


def sweep(options: Namespace, overrides: Overrides) -> None:
    """Trains and compares the rows of a study."""
    config = overridden(load_config(options.config), overrides)
    if not 1 <= options.seeds <= 100:
        raise SoarError(f"--seeds must be from 1 to 100, not {options.seeds}.")
    _start_process(options)
    from soar_jax.studies.sweep import sweep

    sweep(options.study, config, options.seeds, _local(options.workdir or f"runs/{config_name(options.config)}-sweep"))


def compare(options: Namespace, overrides: Overrides) -> None:
    """Puts finished runs side by side."""
    _refuse_settings(overrides, "a comparison")
    from soar_jax.studies.compare import compare, group_runs

    compare(group_runs(options.runs, options.score), _local(options.out))


def check(options: Namespace, overrides: Overrides) -> int:
    """Decodes and describes some sources. Returns 1 if they have problems."""
    config = overridden(load_config(options.config) if options.config else default_config(), overrides)
    check_values(config)
    from soar_jax.data.inventory import check_sets
    from soar_jax.experiment.sets import ROLES, list_grouped, list_videos

    listed = list_videos(config)
    for source in options.sources:  # a folder that is called "train" does not thereby play that role
        listed[f"./{source}" if source in ROLES else source] = list_grouped(
            source, "outliers", config.data.group_pattern
        )
    if not listed:
        raise SoarError("There is nothing to check. Name a source, such as a folder of videos.")
    return int(check_sets(listed, config.data.workers) > 0)


def pack(options: Namespace, overrides: Overrides) -> None:
    """Writes a source as a TFDS data set."""
    data = _transcoding(options, overrides, "packing", ("data.workers", "data.tolerance"))
    from soar_jax.sources.shards import load_readers

    load_readers()
    from soar_jax.data.packing import pack

    folder = pack(options.source, options.name, options.short_side, data.workers, data.tolerance)
    say(f"Packed. Use it as the source tfds:{folder}")


def clips(options: Namespace, overrides: Overrides) -> int:
    """Cuts footage into clips. Returns 1 if any could not be read."""
    data = _transcoding(options, overrides, "cutting", ("data.workers",))
    if not 0.5 <= options.shortest <= options.seconds / 2 <= 300:
        raise SoarError("--shortest must be at least 0.5, and --seconds at least twice that and at most 600.")
    from soar_jax.data.cutting import cut_clips

    out = _local(options.out)
    return int(cut_clips(options.source, out, options.seconds, options.shortest, options.short_side, data.workers) > 0)


def _experiment(options: Namespace, overrides: Overrides) -> tuple[ConfigDict, str]:
    config = overridden(load_config(options.config), overrides)
    name = config_name(options.config)
    if baseline := config.finetune.baseline:
        name = f"{Path(baseline).name}-finetuned"
    _start_process(options, workdir := options.workdir or f"runs/{name}")
    from soar_jax.experiment.finetuning import inheriting

    return inheriting(config, overrides), workdir


def _transcoding(options: Namespace, overrides: Overrides, job: str, keys: Collection[str]) -> ConfigDict:
    config = overridden(default_config(), overrides)
    check_values(config)
    _refuse_settings(set(overrides) - set(keys), job)
    if not 16 <= options.short_side <= 2160:
        raise SoarError(f"--short-side must be from 16 to 2160, not {options.short_side}.")
    return config.data


def _refuse_settings(keys: Collection[str], job: str) -> None:
    if keys:
        raise SoarError(f"config.{min(keys)} does not apply to {job}. See --help.")


def _local(path: str) -> Path:
    if "://" in path:
        raise SoarError(f"{path} is not a local path. Use a folder on a mounted disk.")
    return Path(path).expanduser().absolute()


def _start_process(options: Namespace, workdir: str = "") -> None:
    """Process-wide settings, which a library call must not impose on its caller."""
    from soar_jax.runtime import hosts
    from soar_jax.runtime.devices import keep_compilations, refuse_idle_gpu
    from soar_jax.runtime.storage import as_path, cache_dir, is_remote

    meeting = [vars(options).get(name) for name in ("coordinator", "processes", "process_id")]
    if 0 < meeting.count(None) < len(meeting):
        raise SoarError("--coordinator, --processes and --process-id go together.")
    if options.distributed or meeting[0]:
        options.distributed = True
        hosts.connect(*meeting)
    # A pod's hosts are new after each preemption, and only the leader writes to the cache.
    shared = bool(workdir) and (options.distributed or is_remote(workdir))
    keep_compilations(
        str(as_path(workdir) / "compilations" if shared else cache_dir("compilations")), bounded=not shared
    )
    refuse_idle_gpu()
    if not hosts.is_leader():
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
