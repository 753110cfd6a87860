"""The same as `soar review`."""

from soar_jax.cli import run

if __name__ == "__main__":
    run("review")
