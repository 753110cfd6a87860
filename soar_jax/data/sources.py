"""Turns the text of a source, such as `clips/train` or `ucf101/test1:data/ucf101`, into videos."""

import re
from pathlib import Path
from typing import Literal

from soar_jax.data import demo
from soar_jax.data.folders import read_folder
from soar_jax.data.layouts import LAYOUTS
from soar_jax.data.video import Video
from soar_jax.errors import SoarError

Role = Literal["train", "test", "unknown"]
_LAYOUT = re.compile(rf"({'|'.join(LAYOUTS)})(?:/(\w+))?:(.*)", re.DOTALL)


def read_source(source: str, role: Role) -> list[Video]:
    """The source's videos, in a fixed order. The role picks the default split, and whether classes are needed."""
    if source.startswith("demo:"):
        return demo.read_demo(_split("demo", source.removeprefix("demo:"), demo.SPLITS))
    if match := _LAYOUT.fullmatch(source):
        layout, root = LAYOUTS[match[1]], _path(match[3])
        split = _split(match[1], match[2] or layout.splits[role != "train"], layout.splits)
        try:
            videos = layout.read(root, split)
        except FileNotFoundError as error:
            raise SoarError(f"{error} is missing. {layout.instructions.format(root=root)}") from error
        if not videos:
            raise SoarError(f"The lists of {source} name no videos for the split {split}.")
        return videos
    if not _path(source).is_dir():
        raise SoarError(
            f"{_path(source)} is not a folder. A source is a folder of videos, or NAME:FOLDER for one of "
            f"{', '.join(LAYOUTS)}."
        )
    return read_folder(_path(source), labelled=role != "unknown")


def named_sources(text: str) -> dict[str, str]:
    """Splits `a=SOURCE,b=SOURCE`. A source without a name is called "unknown"."""
    if not re.match(r"[\w-]+=", text) or _path(text).exists():
        return {"unknown": text} if text else {}
    pairs = [part.split("=", 1) for part in re.split(r",\s*(?=[\w-]+=)", text)]
    if len({name.lower() for name, _ in pairs}) < len(pairs):
        raise SoarError(f"Two sets in {text!r} have the same name. Give each its own.")
    return dict(pairs)


def absolute(source: str) -> str:
    """The same source, spelt so that it can be found from any working folder."""
    if not source or source.startswith("demo:"):
        return source
    match = _LAYOUT.fullmatch(source)
    start = match.start(3) if match else 0
    return source[:start] + str(_path(source[start:]))


def _path(text: str) -> Path:
    return Path(text).expanduser().absolute()


def _split(name: str, split: str, splits: tuple[str, ...]) -> str:
    if split not in splits:
        raise SoarError(f"{name} has no split {split!r}. Choose one of {', '.join(splits)}.")
    return split
