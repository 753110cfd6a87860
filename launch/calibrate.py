"""The same as `soar calibrate`."""

import sys

from soar_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["calibrate", *sys.argv[1:]]))
