"""The same as `soar predict`."""

from soar_jax.cli import run

if __name__ == "__main__":
    run("predict")
