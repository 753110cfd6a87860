"""Tells which format a file has and has it read, or says what it is instead."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from soar_jax.runtime.errors import SoarError
from soar_jax.sources.annotations.activitynet import read_activitynet
from soar_jax.sources.annotations.cvat import read_cvat
from soar_jax.sources.annotations.documents import parse_json, parse_xml
from soar_jax.sources.annotations.eaf import read_eaf
from soar_jax.sources.annotations.elan_text import is_elan_text, read_elan_text
from soar_jax.sources.annotations.label_studio import read_label_studio
from soar_jax.sources.annotations.label_studio_tasks import is_task
from soar_jax.sources.annotations.marks import Choices, Mark
from soar_jax.sources.text import read_start, read_text

LARGEST_FILE = 2**28  # parsed, it takes about ten times as much memory
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_XML_START = re.compile(r"\s*<(\?xml|!DOCTYPE|annotations?>|ANNOTATION_DOCUMENT)")
_REMEDY = "Give annotations from Label Studio, ELAN or CVAT, ActivityNet's JSON, or a table with path,label,start,end."


def is_annotation_file(path: Path) -> bool:
    """Tells annotations, and files that may be taken for them, from tables and lists."""
    start = read_start(path)
    return path.suffix.lower() == ".zip" or _is_json(path, start) or _is_xml(path, start) or is_elan_text(start)


def annotates_a_recording(path: Path) -> bool:
    """Tells ELAN's and CVAT's files from the others in a folder, such as a camera's own XML."""
    suffix = path.suffix.lower()
    if suffix not in (".eaf", ".xml") or not path.is_file():
        return False
    return suffix == ".eaf" or bool(re.search(r"<annotations>\s*<version>", read_start(path)))


def read_marks(path: Path, choices: Choices) -> list[Mark]:
    """Returns all marks of one file, with the white space of their labels tidied."""
    if path.suffix.lower() == ".zip":
        raise SoarError(f"{path} is a ZIP archive. Unpack it, and name what it holds, such as CVAT's annotations.xml.")
    if path.stat().st_size > LARGEST_FILE:
        raise SoarError(f"{path} is over the limit of 256 MiB for a file of annotations. Export it in parts.")
    return [mark._replace(label=" ".join(mark.label.split())) for mark in _read(path, read_text(path), choices)]


def _read(path: Path, text: str, choices: Choices) -> Iterable[Mark]:
    is_json = _is_json(path, text)
    document = parse_json(path, text) if is_json else None
    records = document if isinstance(document, list) else [document]
    if any(map(is_task, records)):
        return read_label_studio(path, records, choices)
    if choices.annotator or choices.fps:
        raise SoarError(f"::annotator and ::fps apply to Label Studio's exports, and {path} is not one.")
    if is_json:
        return _read_other_json(path, document)
    return _read_xml(path, parse_xml(path, text)) if _is_xml(path, text) else read_elan_text(path, text)


def _read_other_json(path: Path, document: Any) -> Iterable[Mark]:
    keys = document.keys() if isinstance(document, dict) else set()
    if "database" in keys:
        return read_activitynet(path, document)
    if {"images", "annotations"} <= keys:
        kind = "a COCO file, which marks objects in images"
    elif {"results", "version"} <= keys:
        kind = "a model's results for ActivityNet, without the key 'database'"
    else:
        kind = "JSON with neither Label Studio's annotated tasks nor ActivityNet's key 'database'"
    raise SoarError(f"{path} is {kind}. {_REMEDY}")


def _read_xml(path: Path, root: Element) -> Iterable[Mark]:
    if root.tag == "ANNOTATION_DOCUMENT":
        return read_eaf(path, root)
    if root.tag == "annotations":
        return read_cvat(path, root)
    if root.tag == "annotation":
        kind = "a Pascal VOC file, which marks objects in one image"
    else:
        kind = f"XML with the root <{root.tag}>, which is neither ELAN's nor CVAT's"
    raise SoarError(f"{path} is {kind}. {_REMEDY}")


def _is_json(path: Path, start: str) -> bool:
    return path.suffix.lower() == ".json" or bool(_JSON_START.match(start))


def _is_xml(path: Path, start: str) -> bool:
    return path.suffix.lower() in (".xml", ".eaf") or bool(_XML_START.match(start))
