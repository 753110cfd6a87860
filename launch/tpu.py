"""Trains on a Cloud TPU pod. docs/scaling.md has the recipe."""

import sys

from soar_jax.launchers.tpu import main

if __name__ == "__main__":
    sys.exit(main())
