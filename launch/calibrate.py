"""The same as `soar calibrate`."""

from soar_jax.cli import run

if __name__ == "__main__":
    run("calibrate")
