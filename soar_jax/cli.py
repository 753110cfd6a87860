"""The `soar` command. Heavy imports wait until a command runs, so that help is instant."""

import argparse
import io
import logging
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from soar_jax.config import check_values, default_config, override
from soar_jax.errors import SoarError

_SOURCE_HELP = "a folder, a list file or a named data set; docs/data.md has all kinds"
_SETTINGS_HELP = "Any setting can follow as --config.KEY=VALUE; docs/configuration.md lists them."


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # log files keep up, and any file name can be printed
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    logging.getLogger("absl").setLevel(logging.ERROR)
    try:
        overrides, rest = _split_overrides(sys.argv[1:] if arguments is None else arguments)
        options, unknown = _parser().parse_known_args(rest)
        if unknown:
            raise SoarError(f"Unknown argument {unknown[0].partition('=')[0]}. See --help. {_SETTINGS_HELP}")
        return options.run(options, overrides) or 0
    except (SoarError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted. The same command carries on from what was saved.", file=sys.stderr)
        return 130


def load_config(name: str) -> ConfigDict:
    """Runs `FILE.py[:VARIANT]`, or one of the bundled configs by its bare name."""
    file, variant = _split_variant(name)
    package = Path(__file__).parent
    bundled = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    path = Path(file) if file.endswith(".py") else bundled / f"{file}.py"
    if not path.is_file():
        names = ", ".join(sorted(config.stem for config in bundled.glob("*.py")))
        raise SoarError(f"There is no config {file}. Pass a .py file, or one of {names}.")
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        return get_config(variant) if variant else get_config()
    except SoarError:
        raise
    except Exception as error:  # the file is the user's own code
        raise SoarError(f"The config {name} failed to load: {type(error).__name__}: {error}") from error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("soar", description="Open-set video action recognition.", allow_abbrev=False)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)

    train = command("train", "Train, or resume, and then evaluate.", _SETTINGS_HELP)
    train.add_argument("--config", required=True, help="demo, custom, custom:small, soar, or FILE.py[:VARIANT]")
    train.add_argument("--workdir", help="where the run is kept (default: runs/ and the config's name)")
    train.set_defaults(run=_train)

    evaluate = command(
        "evaluate",
        "Measure a run's newest checkpoint, and write its report.",
        "Other videos or views can follow as --config.data.test=SOURCE, --config.data.unknown=SOURCE, "
        "--config.test.clips=N or --config.test.crops=N.",
    )
    evaluate.add_argument("--workdir", required=True, help="the folder that training wrote")
    evaluate.set_defaults(run=_evaluate)

    sweep = command("sweep", "Train, or resume, every row of a study, and compare them.", _SETTINGS_HELP)
    sweep.add_argument("study", help="table1, table2, table3, table5, table6, or one of --config.extension")
    sweep.add_argument("--config", required=True, help="the config that each row changes")
    sweep.add_argument("--seeds", type=int, default=3, help="runs for each row (default: 3)")
    sweep.add_argument("--workdir", help="where the runs are kept (default: runs/ and the config's name, with -sweep)")
    sweep.set_defaults(run=_sweep)

    compare = command("compare", "Put runs side by side.", "Runs that differ only in their seed make one row.")
    compare.add_argument("runs", nargs="+", metavar="FOLDER", help="a work directory, or a folder of them")
    compare.add_argument("--score", help="compare by this score instead of each method's own")
    compare.add_argument("--out", default="runs/comparison", help="where the tables go (default: runs/comparison)")
    compare.set_defaults(run=_compare)

    check = command(
        "check",
        "Decode videos in full, and list their classes, sizes, faults and overlaps.",
        "Sets can also be named as in training, by --config.data.train=SOURCE and likewise test, unknown and outliers. "
        "The exit status is 1 if there are problems.",
    )
    check.add_argument("sources", nargs="*", metavar="SOURCE", help=_SOURCE_HELP)
    check.add_argument("--config", help="check the sets that this config names")
    check.set_defaults(run=_check)

    pack = command(
        "pack",
        "Write a source as a TFDS data set of ArrayRecord shards, to be read as tfds:NAME.",
        "The same command again carries on. --config.data.workers=N and --config.data.tolerance=SHARE can follow.",
    )
    pack.add_argument("source", metavar="SOURCE", help=_SOURCE_HELP)
    pack.add_argument("name", metavar="NAME", help="a name in the TFDS data folder, or a path such as ./packed/clips")
    pack.add_argument("--short-side", type=int, default=256, help="the most pixels on the short side (default: 256)")
    pack.set_defaults(run=_pack)
    return parser


def _split_overrides(arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The `--config.KEY=VALUE` settings, and the other arguments."""
    overrides, rest, remaining = {}, [], iter(arguments)
    for argument in remaining:
        if not argument.startswith("--config."):
            rest.append(argument)
            continue
        flag, equals, value = argument.partition("=")
        if not equals and (value := next(remaining, "--")).startswith("--"):
            raise SoarError(f"{flag} needs a value: {flag}=VALUE.")
        overrides[flag.removeprefix("--config.")] = value
    return overrides, rest


def _split_variant(name: str) -> tuple[str, str]:
    file, colon, variant = name.rpartition(":")
    return (file, variant) if colon and not variant.endswith(".py") else (name, "")


def _run_name(config: str) -> str:
    file, variant = _split_variant(config)
    return Path(file).stem + (f"-{variant}" if variant else "")


def _train(options: argparse.Namespace, overrides: dict[str, str]) -> None:
    config = _overridden(load_config(options.config), overrides)
    _prepare_process()
    from soar_jax.training.train import train_and_evaluate

    train_and_evaluate(config, options.workdir or Path("runs", _run_name(options.config)))


def _evaluate(options: argparse.Namespace, overrides: dict[str, str]) -> None:
    _prepare_process()
    from soar_jax.evaluation.evaluate import evaluate

    evaluate(options.workdir, overrides)


def _sweep(options: argparse.Namespace, overrides: dict[str, str]) -> None:
    config = _overridden(load_config(options.config), overrides)
    if not 1 <= options.seeds <= 100:
        raise SoarError(f"--seeds must be from 1 to 100, not {options.seeds}.")
    _prepare_process()
    from soar_jax.studies.sweep import sweep
    from soar_jax.workdir import Workdir

    folder = Workdir(options.workdir or Path("runs", f"{_run_name(options.config)}-sweep")).path
    sweep(options.study, config, options.seeds, folder)


def _compare(options: argparse.Namespace, overrides: dict[str, str]) -> None:
    if overrides:
        raise SoarError(f"config.{min(overrides)} does not apply to a comparison. See --help.")
    from soar_jax.studies.compare import compare, group_runs

    compare(group_runs(options.runs, options.score), Path(options.out))


def _check(options: argparse.Namespace, overrides: dict[str, str]) -> int:
    config = _overridden(load_config(options.config) if options.config else default_config(), overrides)
    check_values(config)
    from soar_jax.data.check import check_sets
    from soar_jax.data.inputs import ROLES, list_videos
    from soar_jax.data.sources import read_source

    listed = list_videos(config)
    for source in options.sources:  # a folder that is called "train" does not thereby play that role
        listed[f"./{source}" if source in ROLES else source] = read_source(source, "outliers")
    if not listed:
        raise SoarError("There is nothing to check. Name a source, such as a folder of videos.")
    return int(check_sets(listed, config.data.workers) > 0)


def _pack(options: argparse.Namespace, overrides: dict[str, str]) -> None:
    config = _overridden(default_config(), overrides)
    check_values(config)
    if unused := set(overrides) - {"data.workers", "data.tolerance"}:
        raise SoarError(f"config.{min(unused)} does not apply to packing. See --help.")
    if not 16 <= options.short_side <= 2160:
        raise SoarError(f"--short-side must be from 16 to 2160, not {options.short_side}.")
    from soar_jax.data.packing import pack

    folder = pack(options.source, options.name, options.short_side, config.data.workers, config.data.tolerance)
    print(f"Packed. Use it as the source tfds:{folder}")


def _overridden(config: ConfigDict, overrides: dict[str, str]) -> ConfigDict:
    for key, text in overrides.items():
        override(config, key, text)
    return config


def _prepare_process() -> None:
    """Process-wide settings, which a library call must not impose on its caller."""
    from soar_jax.training.devices import keep_freed_memory

    keep_freed_memory()
