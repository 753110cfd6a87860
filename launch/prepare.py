"""The same as `soar prepare`."""

import sys

from soar_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", *sys.argv[1:]]))
