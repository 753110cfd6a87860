"""The `soar` command: its arguments, its errors and its exit status."""

import argparse
import io
import logging
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import NoReturn

from soar_jax.cli import commands
from soar_jax.runtime import stopping
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.memory import restart_with_tuned_allocator
from soar_jax.runtime.terminal import warn

_SOURCE_HELP = "a folder, a list file or a named data set; docs/data.md has all kinds"
_SETTINGS_HELP = "Any setting can follow as --config.KEY=VALUE; docs/configuration.md lists them."
_RUN_HELP = "the folder that training wrote"
_LOST_HOST_SIGNS = ("gloo", "nccl", "unavailable", "deadline_exceeded", "aborted", "cancelled", "coordination")


def run(*command: str) -> NoReturn:
    """Runs the program and exits, with `command` before its arguments."""
    restart_with_tuned_allocator()
    sys.exit(main([*command, *sys.argv[1:]]))


def main(arguments: Sequence[str]) -> int:
    """Runs a command, reports any fault, and returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # log files keep up, and any file name can be printed
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    _quieten_libraries()
    options = argparse.Namespace(distributed=False)
    try:
        overrides, rest = split_overrides(arguments)
        if unknown := _parser().parse_known_args(rest, options)[1]:
            name = unknown[0].partition("=")[0].partition("://")[0]  # an address may hold a password
            raise SoarError(f"Unknown argument {name}. See --help. {_SETTINGS_HELP}")
        with stopping.handling(stopping.raise_for, signal.SIGTERM):
            return options.run(options, overrides) or 0
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return stopping.BROKEN_PIPE
    except (SoarError, OSError) as error:
        status = stopping.FAILED
        message = f"Error: {error}"
    except (KeyboardInterrupt, stopping.Preempted) as stop:
        status = stopping.PREEMPTED if isinstance(stop, stopping.Preempted) else stopping.INTERRUPTED
        message = "\nInterrupted. The same command carries on from what was saved."
    except Exception as error:
        from soar_jax.runtime.storage import is_bucket_fault  # here, as it brings in NumPy

        if not (options.distributed or is_bucket_fault(error)):
            raise
        status = stopping.FAILED
        message = traceback.format_exc()
        if is_bucket_fault(error):
            message = f"Error: The bucket cannot be used: {error}\nThe same command carries on from what was saved."
        if isinstance(error, RuntimeError | ValueError) and any(
            sign in str(error).lower() for sign in _LOST_HOST_SIGNS
        ):
            status = stopping.HOST_LOST
            message = f"Another host is gone: {str(error).splitlines()[0]}"
    warn(message)
    if options.distributed:
        if status == stopping.FAILED:
            warn(stopping.FAILURE_MARK)
        os._exit(status)  # an orderly exit would wait for the other hosts, which may be waiting for this one
    return status


def _quieten_libraries() -> None:
    """A full disk makes libraries print hundreds of lines beside the one error that we report."""
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs the traceback of each error that it then raises
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache entry")
    sys.unraisablehook = _show_unraisable


def _show_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    # Once one write of a checkpoint has failed, each of the others reports to an event loop that Orbax has closed.
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("soar", description="Open-set video action recognition.", allow_abbrev=False)
    choices = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str) -> argparse.ArgumentParser:
        subparser = choices.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        subparser.set_defaults(run=getattr(commands, name))
        return subparser

    train = command("train", "Train, or resume, then set the threshold and evaluate.", _SETTINGS_HELP)

    predict = command(
        "predict",
        "Name the action in each video, or call it unknown.",
        "A video that cannot be read is named, the rest go on, and the exit status is 1.",
    )
    predict.add_argument("videos", nargs="+", metavar="VIDEO_OR_FOLDER", help="or any other source, such as a table")
    style = predict.add_mutually_exclusive_group()
    extra = predict.add_mutually_exclusive_group()
    style.add_argument("--json", action="store_true", help="print a line of JSON for each answer, not a table")
    style.add_argument("--csv", action="store_true", help="print CSV, not a table")
    style.add_argument("--vtt", action="store_true", help="print one video's timeline as WebVTT subtitles")
    predict.add_argument("--annotate", action="store_true", help="also draw each video's timeline into an MP4")
    extra.add_argument("--timeline", action="store_true", help="divide long videos into segments, each with its answer")
    extra.add_argument("--explain", action="store_true", help="also draw the evidence over each video's frames")
    predict.add_argument("--out", help="where drawings go (default: explanations, or annotated)")
    predict.add_argument("--format", choices=("gif", "mp4"), default="gif", help="of explanations (default: gif)")

    watch = command(
        "watch",
        "Follow cameras or streams, and print each event as it starts and ends.",
        "A source that is lost is opened again. Ctrl-C ends the open events, and stops.",
    )
    watch.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="a camera's number, an RTSP or HTTP address, a file, or - for stdin",
    )
    watch.add_argument("--json", action="store_true", help="print a line of JSON for each start and end")

    serve = command(
        "serve",
        "Answer over HTTP: POST a video to /v1/predict or /v1/timeline.",
        "If $SOAR_TOKEN is set, requests need it as a bearer token. Any host but loopback requires that.",
    )
    serve.add_argument("--host", default="127.0.0.1", help="where to listen (default: 127.0.0.1)")
    serve.add_argument("--port", type=int, default=8000, help="0 takes a free one (default: 8000)")
    megabytes, seconds, requests = commands.USUAL_LIMITS
    usually = "(default: %(default)s)"
    serve.add_argument("--max-megabytes", type=float, default=megabytes, metavar="N", help=f"of an upload {usually}")
    serve.add_argument("--max-seconds", type=float, default=seconds, metavar="N", help=f"of a video {usually}")
    serve.add_argument("--max-requests", type=int, default=requests, metavar="N", help=f"that may wait {usually}")

    review = command(
        "review",
        "Look through unknown videos on a local page, name them, and update the model.",
        "Decisions go to decisions.csv in the work directory, and `train` uses them too. No video is ever changed.",
    )
    review.add_argument("videos", nargs="*", metavar="VIDEO_OR_FOLDER", help="without any, only labels are checked")
    review.add_argument("--port", type=int, default=0, help="(default: a free one)")
    review.add_argument("--no-browser", dest="browser", action="store_false", help="only print the page's address")
    for subparser in (predict, watch, serve):
        subparser.add_argument("--workdir", required=True, help="the folder that training or export wrote")
    evaluate = command(
        "evaluate",
        "Measure a run's newest checkpoint, and write its report.",
        "Other videos or views can follow as --config.data.test=SOURCE, --config.data.unknown=SOURCE, "
        "--config.test.clips=N or --config.test.crops=N.",
    )
    calibrate = command(
        "calibrate",
        "Set a new threshold, without training again.",
        "Follow it with --config.calibration.rejection=SHARE of known videos to reject, "
        "--config.calibration.score=NAME, or --config.data.calibration=SOURCE of new known videos.",
    )
    export = command(
        "export", "Write a small model folder to hand on.", "`predict --workdir` and soar_jax.load accept that folder."
    )
    for subparser in (evaluate, calibrate):
        subparser.add_argument("--workdir", required=True, help="the folder that training or export wrote")
    for subparser in (export, review):
        subparser.add_argument("--workdir", required=True, help=_RUN_HELP)
    export.add_argument("--out", required=True, help="a new folder")

    check = command(
        "check",
        "Decode videos in full, and list their classes, sizes, faults and overlaps.",
        "Sets can also be named as in training, by --config.data.train=SOURCE and likewise test, unknown and outliers. "
        "The exit status is 1 if there are problems.",
    )
    check.add_argument("sources", nargs="*", metavar="SOURCE", help=_SOURCE_HELP)
    check.add_argument("--config", help="check the sets that this config names")

    clips = command(
        "clips",
        "Cut long footage into short clips at its shot changes, to serve as outliers.",
        "Still and blank stretches are dropped. The same command again keeps the clips that are there.",
    )
    pack = command(
        "pack",
        "Write a source as a TFDS data set of ArrayRecord shards, to be read as tfds:NAME.",
        "The same command again carries on. --config.data.workers=N and --config.data.tolerance=SHARE can follow.",
    )
    for subparser in (clips, pack):
        subparser.add_argument("source", metavar="SOURCE", help=_SOURCE_HELP)
        subparser.add_argument("--short-side", type=int, default=256, help="the most pixels on it (default: 256)")
    clips.add_argument("out", metavar="FOLDER", help="where the clips go")
    clips.add_argument("--seconds", type=float, default=4.0, help="the longest clip (default: 4)")
    clips.add_argument("--shortest", type=float, default=1.0, help="the shortest, in seconds (default: 1)")
    pack.add_argument("name", metavar="NAME", help="a name in the TFDS data folder, or a path such as ./packed/clips")

    prepare = command(
        "prepare", "Put weights and scene labels into a work directory, ahead of training.", _SETTINGS_HELP
    )
    for subparser in (train, prepare):
        subparser.add_argument(
            "--config", required=True, help="demo, custom[:small], soar, atypical, or FILE.py[:VARIANT]"
        )
        subparser.add_argument("--workdir", help="a folder, or gs://BUCKET/PATH (default: runs/ and the config's name)")
    for subparser in (train, prepare, evaluate):
        group = subparser.add_argument_group("several hosts", "Start the same command on each; see docs/scaling.md.")
        group.add_argument("--distributed", action="store_true", help="join the others of this TPU pod or Slurm step")
        group.add_argument("--coordinator", metavar="HOST:PORT", help="or join those that meet at process 0's address")
        group.add_argument("--processes", type=int, metavar="N", help="with --coordinator: how many there are")
        group.add_argument("--process-id", type=int, metavar="I", help="with --coordinator: this one's number, from 0")

    sweep = command("sweep", "Train, or resume, every row of a study, and compare them.", _SETTINGS_HELP)
    sweep.add_argument(
        "study", help="table1, table2, table3, table5, table6, soar, atypical, exposure, diversity, or your own"
    )
    sweep.add_argument("--config", required=True, help="the config that each row changes")
    sweep.add_argument("--seeds", type=int, default=3, help="runs for each row (default: 3)")
    sweep.add_argument("--workdir", help="where the runs are kept (default: runs/ and the config's name, with -sweep)")

    compare = command("compare", "Put runs side by side.", "Runs that differ only in their seed make one row.")
    compare.add_argument("runs", nargs="+", metavar="FOLDER", help="a work directory, or a folder of them")
    compare.add_argument("--score", help="compare by this score instead of each method's own")
    compare.add_argument("--out", default="runs/comparison", help="where the tables go (default: runs/comparison)")
    return parser


def split_overrides(arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Separates the `--config.KEY=VALUE` settings from the other arguments."""
    overrides = {}
    rest = []
    remaining = iter(arguments)
    for argument in remaining:
        if not argument.startswith("--config."):
            rest.append(argument)
            continue
        flag, equals, value = argument.partition("=")
        if not equals and (value := next(remaining, "--")).startswith("--"):
            raise SoarError(f"{flag} needs a value: {flag}=VALUE.")
        overrides[flag.removeprefix("--config.")] = value
    return overrides, rest
