"""Requests and responses as plain records."""

import codecs
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from evalyard.formats.paths import MISSING
from evalyard.formats.text import well_formed

MAX_JSON_DEPTH = 200


@dataclass(frozen=True)
class HttpRequest:
    method: str
    # Already percent-encoded; it is sent exactly as it stands.
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None

    def has_header(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.headers)


@dataclass(frozen=True)
class HttpResponse:
    status: int
    # Names are in lower case.
    headers: dict[str, str]
    body: bytes
    charset: str | None = None

    @cached_property
    def text(self) -> str:
        return well_formed(self.body.decode(codec_for(self.charset), "replace")).removeprefix("\ufeff")

    @cached_property
    def json(self) -> Any:
        return parse_json(self.text)


def codec_for(charset: str | None) -> str:
    try:
        b"".decode(charset or "utf-8")
        return codecs.lookup(charset or "utf-8").name
    except (LookupError, ValueError):
        return "utf-8"


def parse_json(text: str) -> Any:
    """The value, or MISSING if the text is not JSON or is nested past the limit."""
    try:
        value = json.loads(text, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return MISSING
    level = [value] if text.count("[") + text.count("{") > MAX_JSON_DEPTH else []
    for _ in range(MAX_JSON_DEPTH):
        if not level:
            return value
        level = [
            item
            for each in level
            if isinstance(each, list | dict)
            for item in (each.values() if isinstance(each, dict) else each)
        ]
    return MISSING
