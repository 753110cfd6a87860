"""Parses JSON and XML, and checks the shape of their parts, with messages that name the place."""

import json
from pathlib import Path
from typing import Annotated, Any, TypeVar
from xml.etree.ElementTree import Element, ParseError

import defusedxml.ElementTree
import msgspec

from soar_jax.runtime.errors import SoarError

Count = Annotated[int, msgspec.Meta(ge=0, le=10**12)]  # of frames or milliseconds
Seconds = Annotated[float, msgspec.Meta(ge=-(10**9), le=10**9)]
_Shape = TypeVar("_Shape")


def parse_json(path: Path, text: str) -> Any:
    """Returns the content of a JSON file."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise SoarError(f"{path}, line {error.lineno} is not valid JSON: {error.msg}. Export it again.") from None
    except (RecursionError, ValueError):
        raise SoarError(f"{path} has JSON that is too deep, or a number that is too long. Export it again.") from None


def parse_xml(path: Path, text: str) -> Element:
    """Returns the root of an XML file. Entities are refused, so nothing is expanded or fetched."""
    try:
        return defusedxml.ElementTree.fromstring(text.lstrip())
    except ParseError as error:
        raise SoarError(f"{path} is not valid XML: {error}. Export it again.") from None
    except defusedxml.DefusedXmlException:
        raise SoarError(f"{path} declares XML entities, which are not read. Remove its DOCTYPE.") from None


def checked(value: object, shape: type[_Shape], place: str) -> _Shape:
    """Converts a part of a document to `shape`, and ignores the keys that it lacks. Numbers may be given as text."""
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        raise SoarError(f"{place}: {error}. Mend it, or export the file again.") from None
