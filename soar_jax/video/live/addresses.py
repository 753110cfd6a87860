"""What the name of a live source means to FFmpeg, and what may be shown of it."""

import dataclasses
import os
import re
import sys
from pathlib import Path

import certifi

from soar_jax.runtime.errors import SoarError
from soar_jax.video.containers import CONTAINERS

_NETWORK_PROTOCOLS = {
    "http": "http,tcp",
    "https": "https,tcp,tls",
    "rtsp": "rtsp,rtp,tcp",
    "rtsps": "rtsps,rtp,tcp,tls",
}
_PROBING = "1000000"  # microseconds of video that FFmpeg may wait for, before it gives the first frame


@dataclasses.dataclass(frozen=True)
class Address:
    """Where a live source is. Only its `name` may be printed, since a password can be anywhere in the rest."""

    name: str
    target: str = dataclasses.field(repr=False)
    options: dict[str, str]
    format: str | None = None
    can_return: bool = True  # whether it is worth opening again once it has ended
    advice: str = "Make sure that it is connected, and that no other program uses it."  # if it cannot be opened


def parse_address(text: str) -> Address:
    """Reads a camera's number or device, a network address, or "-" for standard input."""
    if text == "-":
        options = {"protocol_whitelist": "pipe", "format_whitelist": CONTAINERS, "analyzeduration": _PROBING}
        advice = "Pipe a container that needs no seeking, such as MPEG-TS, Matroska or NUT."
        return Address("standard input", "pipe:0", options, can_return=False, advice=advice)
    if text.isdecimal() or text.startswith("video=") or (text.startswith("/dev/") and Path(text).is_char_device()):
        return _camera(text)
    scheme, separator, rest = text.partition("://")
    scheme = scheme.lower()
    if not separator or scheme not in _NETWORK_PROTOCOLS:
        raise SoarError(
            "A source must be a video file that exists, a camera's number such as 0, an address that starts with "
            f"{', '.join(f'{name}://' for name in _NETWORK_PROTOCOLS)}, or - for standard input."
        )
    options = {
        "protocol_whitelist": _NETWORK_PROTOCOLS[scheme],
        "format_whitelist": f"{CONTAINERS},rtsp",
        "analyzeduration": _PROBING,
    }
    if scheme.startswith("rtsp"):
        options["rtsp_transport"] = "tcp"  # UDP loses packets while the machine is busy
    advice = "Check the address and any password."
    if scheme.endswith("s"):
        advice += " If the certificate is the server's own, name its file in $SSL_CERT_FILE."
        options |= {"tls_verify": "1", "ca_file": os.environ.get("SSL_CERT_FILE") or certifi.where()}
    return Address(f"{scheme}://{_host(rest)}", f"{scheme}://{rest}", options, advice=advice)


def _host(address: str) -> str:
    """The host and port. A slash in a password looks just like an @ in a path, so then nothing is safe to show."""
    login, _, rest = address.rpartition("@")
    return "..." if re.search("[/?#]", login) else re.split("[/?#]", rest)[0]


def _camera(text: str) -> Address:
    name = f"camera {text}"
    if sys.platform == "darwin":
        return Address(name, f"{text}:none", {"framerate": "30"}, "avfoundation")
    if sys.platform == "win32":
        if text.isdecimal():
            raise SoarError('On Windows, give a camera by its name, as in "video=Integrated Camera".')
        return Address(name, text, {}, "dshow")
    return Address(name, f"/dev/video{text}" if text.isdecimal() else text, {}, "v4l2")
