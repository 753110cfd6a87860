"""The same as `soar export`."""

import sys

from soar_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
