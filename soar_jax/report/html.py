"""Fills a template. Everything that goes in is escaped."""

from pathlib import Path
from typing import Any

import jinja2

from soar_jax.runtime.storage import AnyPath, replacing


def render(template: str, path: AnyPath, **content: Any) -> None:
    """Fills a template with `content`, and writes the page."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.filters["points"] = lambda fraction: "n/a" if fraction is None else f"{100 * fraction:.1f}"
    pages.filters["number"] = lambda value: "n/a" if value is None else f"{value:.2f}"
    with replacing(path) as scratch:
        scratch.write_text(pages.get_template(template).render(content), encoding="utf-8", errors="backslashreplace")
