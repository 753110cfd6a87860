"""The same as `soar pack`."""

import sys

from soar_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["pack", *sys.argv[1:]]))
