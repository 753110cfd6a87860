"""The same as `soar pack`."""

from soar_jax.cli import run

if __name__ == "__main__":
    run("pack")
