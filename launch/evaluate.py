"""The same as `soar evaluate`."""

import sys

from soar_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
