"""The same as `soar predict`."""

import sys

from soar_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
