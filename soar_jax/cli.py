"""The `soar` command. Heavy imports wait until a command runs, so that help is instant."""

import argparse
import logging
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from soar_jax.config import override
from soar_jax.errors import SoarError

_SETTINGS_HELP = "Any setting can follow as --config.KEY=VALUE; docs/configuration.md lists them."


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    logging.getLogger("absl").setLevel(logging.ERROR)
    try:
        options.run(options, _overrides(rest))
    except (SoarError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted. The same command carries on from what was saved.", file=sys.stderr)
        return 130
    return 0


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
        "Measure a run's newest checkpoint.",
        "Other videos or views can follow as --config.data.test=SOURCE, --config.data.unknown=SOURCE, "
        "--config.test.clips=N or --config.test.crops=N.",
    )
    evaluate.add_argument("--workdir", required=True, help="the folder that training wrote")
    evaluate.set_defaults(run=_evaluate)
    return parser


def _overrides(arguments: list[str]) -> dict[str, str]:
    overrides, remaining = {}, list(arguments)
    while remaining:
        flag, equals, value = remaining.pop(0).partition("=")
        if not flag.startswith("--config."):
            raise SoarError(f"Unknown argument {flag}. See --help. {_SETTINGS_HELP}")
        if not equals:
            if not remaining or remaining[0].startswith("--"):
                raise SoarError(f"{flag} needs a value: {flag}=VALUE.")
            value = remaining.pop(0)
        overrides[flag.removeprefix("--config.")] = value
    return overrides


def _split_variant(name: str) -> tuple[str, str]:
    file, colon, variant = name.rpartition(":")
    return (file, variant) if colon and not variant.endswith(".py") else (name, "")


def _train(options: argparse.Namespace, overrides: dict[str, str]) -> None:
    config = load_config(options.config)
    for key, text in overrides.items():
        override(config, key, text)
    file, variant = _split_variant(options.config)
    workdir = options.workdir or Path("runs", Path(file).stem + (f"-{variant}" if variant else ""))

    _prepare_process()
    from soar_jax.training.train import train_and_evaluate

    train_and_evaluate(config, workdir)


def _evaluate(options: argparse.Namespace, overrides: dict[str, str]) -> None:
    _prepare_process()
    from soar_jax.evaluation.evaluate import evaluate

    evaluate(options.workdir, overrides)


def _prepare_process() -> None:
    """Process-wide settings, which a library call must not impose on its caller."""
    from soar_jax.training.devices import keep_freed_memory

    keep_freed_memory()
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
