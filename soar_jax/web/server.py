"""Runs an application on a port."""

import contextlib
import signal
import socket
from collections.abc import Iterator

import uvicorn
from fastapi import FastAPI

from soar_jax.runtime import stopping
from soar_jax.runtime.errors import SoarError


@contextlib.contextmanager
def reserved_port(host: str, port: int) -> Iterator[socket.socket]:
    """Takes a port without listening yet, so that one in use is found before a model is loaded."""
    if not 0 <= port <= 65535:
        raise SoarError(f"--port must be from 0 to 65535, not {port}.")
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((host, port))
        except OSError as error:
            raise SoarError(f"Cannot listen on {host}:{port}: {error.strerror}. Pass another --port.") from error
        yield listener


def address_of(listener: socket.socket) -> str:
    """Starts to listen, and returns the address at which clients reach the socket."""
    listener.listen()
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serves until SIGTERM or Ctrl-C, and then finishes the requests that it has accepted."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", proxy_headers=False, server_header=False))
    # Uvicorn takes the signals over, and raises them again once it has drained.
    with stopping.handling(server.handle_exit, signal.SIGINT, signal.SIGTERM):
        server.run([listener])
