"""Decides who may ask: those who have the token, or without one, this machine's own programs and pages."""

import dataclasses
import hmac
import ipaddress
from http import HTTPStatus

from fastapi import HTTPException, Request


def is_loopback(host: str) -> bool:
    """Tells whether a name or address can only mean this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclasses.dataclass(frozen=True)
class Guard:
    """A dependency of the routes that refuses everyone else."""

    token: str = dataclasses.field(repr=False)

    async def __call__(self, request: Request) -> None:
        if self.token:
            self._check_token(request)
        else:
            _check_local(request)

    def _check_token(self, request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), self.token.encode()):
            message = "Send the header Authorization: Bearer TOKEN."
            raise HTTPException(HTTPStatus.UNAUTHORIZED, message, {"WWW-Authenticate": "Bearer"})


def _check_local(request: Request) -> None:
    """Any web site can make a browser send to loopback, also under a name of its own that it points here."""
    host = request.headers.get("host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    own_origin = f"http://{host}"
    is_own_page = request.headers.get("origin", own_origin) == own_origin
    is_embedded_elsewhere = request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if not is_loopback(name) or not is_own_page or is_embedded_elsewhere:
        raise HTTPException(HTTPStatus.FORBIDDEN, "Without a token, only this machine may ask, and no other web site.")
