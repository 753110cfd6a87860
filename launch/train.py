"""The same as `soar train`."""

import sys

from soar_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
