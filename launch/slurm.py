"""Trains on a Slurm cluster. docs/scaling.md has the recipe."""

import sys

from soar_jax.launchers.slurm import main

if __name__ == "__main__":
    sys.exit(main())
