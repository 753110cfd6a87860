"""The same as `soar check`."""

import sys

from soar_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["check", *sys.argv[1:]]))
