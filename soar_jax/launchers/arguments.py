"""What both launchers take: their own options, then `--`, then the arguments of launch/train.py."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from soar_jax.cli import split_overrides
from soar_jax.config import load_config, overridden
from soar_jax.experiment.choices import check_choices
from soar_jax.runtime.errors import SoarError

CHECKOUT = Path(__file__).parents[2]


def parse(parser: argparse.ArgumentParser, arguments: Sequence[str] | None) -> argparse.Namespace:
    """Finds mistakes in the training arguments before any machine is booked."""
    parser.add_argument("--retries", type=int, default=5, help="after a preemption or a lost host (default: 5)")
    parser.add_argument("--dry-run", action="store_true", help="print the commands, and run none")
    parser.add_argument("training", nargs="+", metavar="-- --config=... --workdir=...", help="as for launch/train.py")
    options = parser.parse_args(arguments)
    if options.retries < 0:
        parser.error("--retries must be 0 or more")
    training = argparse.ArgumentParser("training", add_help=False, allow_abbrev=False)
    for name in ("--config", "--workdir"):
        training.add_argument(name, required=True)
    try:
        overrides, rest = split_overrides(options.training)
        options.settings = overridden(load_config(training.parse_args(rest, options).config), overrides)
        check_choices(options.settings)
    except SoarError as error:
        parser.error(str(error))
    return options
