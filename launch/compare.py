"""The same as `soar compare`."""

import sys

from soar_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["compare", *sys.argv[1:]]))
