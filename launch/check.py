"""The same as `soar check`."""

from soar_jax.cli import run

if __name__ == "__main__":
    run("check")
