"""The same as `soar clips`."""

import sys

from soar_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["clips", *sys.argv[1:]]))
