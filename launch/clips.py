"""The same as `soar clips`."""

from soar_jax.cli import run

if __name__ == "__main__":
    run("clips")
