"""The look of our plots, and how a plot or a picture goes into a page."""

import base64
import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import PercentFormatter
from PIL import Image

# Okabe and Ito's colours, which colour-blind readers can tell apart, and a few more.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f7f7f", "#6a3d9a", "#8c564b", "#000000")
_STYLE: Any = {
    "axes.prop_cycle": cycler(linestyle=["-", "--"]) * cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser sets the text, so any script shows
    "svg.hashsalt": "soar",
    "text.parse_math": False,  # a class may be called $5
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Gives the plots that are made inside the block our look."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*(missing from font|does not support).*")
        yield


def panels(count: int, height: float = 3.2) -> tuple[Figure, list[Axes]]:
    """Makes a figure with `count` plots in rows."""
    columns = min(count, 3) if count != 4 else 2
    rows = -(-count // columns)
    figure = Figure((10 if columns > 1 else 5.5, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def label_axes(axes: Axes, title: str, x: str, y: str, percent: str = "") -> None:
    """Titles a plot and its axes. `percent` names those, "x" or "y", that hold fractions."""
    axes.set(title=title, xlabel=x, ylabel=y)
    axes.grid(alpha=0.2)
    for name in percent:
        getattr(axes, f"{name}axis").set_major_formatter(PercentFormatter(1))


def add_legend(figure: Figure, handles: Sequence[Any], names: Sequence[str]) -> None:
    """Puts a legend below the figure, and makes room for it."""
    labels = [f" {shortened(name, 48)}" for name in names]
    columns = min(len(labels), 5, 170 // (8 + max(map(len, labels))))
    figure.set_figheight(figure.get_figheight() + 0.17 * ((len(labels) - 1) // columns))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def shortened(text: str, length: int = 28) -> str:
    """Shortens a name for a plot, and drops the control characters that an SVG file cannot hold."""
    text = "".join(character if character.isprintable() else "?" for character in text)
    return text if len(text) <= length else text[: length - 1] + "…"


def figure_uri(figure: Figure) -> str:
    """Encodes a figure as the data address of an SVG image."""
    file = io.BytesIO()
    figure.savefig(file, format="svg", dpi=144, metadata={"Date": None})
    return _uri("image/svg+xml", file)


def picture_uri(rgb: np.ndarray, height: int, pixel_aspect: float = 1.0) -> str:
    """Encodes RGB [H, W, 3] as the data address of a JPEG image of that `height`."""
    picture = Image.fromarray(np.clip(rgb, 0, 255).astype(np.uint8))
    file = io.BytesIO()
    picture.resize((max(round(picture.width * pixel_aspect * height / picture.height), 1), height)).save(
        file, "JPEG", quality=85
    )
    return _uri("image/jpeg", file)


def _uri(kind: str, file: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
