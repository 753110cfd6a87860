"""The same as `soar sweep`."""

import sys

from soar_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
