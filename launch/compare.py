"""The same as `soar compare`."""

from soar_jax.cli import run

if __name__ == "__main__":
    run("compare")
