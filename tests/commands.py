import contextlib
import io

from soar_jax.cli import main


def soar(*arguments, **settings):
    """The exit status and all that is printed."""
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        status = main([*map(str, arguments), *(f"--config.{key}={value}" for key, value in settings.items())])
    return status, output.getvalue()
