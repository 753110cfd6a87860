"""Draws the true and the found events of recordings, one above the other."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from soar_jax.report.drawing import COLOURS, add_legend, shortened
from soar_jax.scoring.events import Comparison, Span

MOST_RECORDINGS = 12
_CLASS_COLOURS = [colour for colour in COLOURS if colour not in ("#7f7f7f", "#000000")]
_HATCHES = ("", "////", "....", "xxxx")  # for more classes than colours
_UNKNOWN = {"facecolor": "#b0b0b0"}


def timelines(recordings: Sequence[Comparison]) -> Figure | None:
    """Draws the first recordings. A cross marks each named event that is wrong."""
    if not (recordings := recordings[:MOST_RECORDINGS]):
        return None
    labels = sorted({span.label for each in recordings for span in each.true + each.found if span.label is not None})
    looks: dict[str | None, dict] = {label: _look(number) for number, label in enumerate(labels)}
    looks[None] = _UNKNOWN
    figure = Figure((10, 0.3 + 1.15 * len(recordings)), layout="constrained")
    for axes, recording in zip(figure.subplots(len(recordings), squeeze=False)[:, 0], recordings, strict=True):
        for height, spans in enumerate([recording.found, recording.true]):
            for label, look in looks.items():
                axes.broken_barh(_bars(spans, label), (height - 0.4, 0.8), **look)
        answers = zip(recording.found, recording.right(), strict=True)
        wrong = [(span.start + span.end) / 2 for span, is_right in answers if span.label is not None and not is_right]
        axes.plot(wrong, [-0.7] * len(wrong), "kx", markersize=5)
        axes.set(xlim=(0, recording.seconds), ylim=(-1, 1.5), yticks=[0, 1], yticklabels=["Found", "True"])
        axes.set_title(shortened(recording.name, 80), loc="left")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: f"{seconds // 60:.0f}:{seconds % 60:02g}"))
    add_legend(figure, [Patch(**look) for look in looks.values()], [*labels, "unknown"])
    return figure


def _look(number: int) -> dict:
    turn, place = divmod(number, len(_CLASS_COLOURS))
    return {"facecolor": _CLASS_COLOURS[place], "hatch": _HATCHES[turn % len(_HATCHES)]}


def _bars(spans: Sequence[Span], label: str | None) -> list[tuple[float, float]]:
    return [(span.start, span.end - span.start) for span in spans if span.label == label]
