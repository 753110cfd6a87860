"""The same as `soar train`."""

from soar_jax.cli import run

if __name__ == "__main__":
    run("train")
