"""Masking secrets by value. A mask names its secret and encoding, so that scoring can undo it in memory."""

import base64
import html
import json
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

# Shorter values turn up in ordinary text, so they are masked only where we place them.
SHORTEST = 6
MARK = "[redacted:"


def mask_for(name: str) -> str:
    return f"{MARK}{re.sub(r'[^A-Za-z0-9_.-]', '_', name)}]"


class Redactor:
    def __init__(self) -> None:
        # Text that only looks like a mask is masked itself. Else a server could have a secret filled in for it.
        self._masks = {MARK: mask_for("")}
        self._values = {mask_for(""): MARK}
        self._pattern = re.compile(re.escape(MARK))
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return len(self._masks) > 1

    @property
    def forms(self) -> list[str]:
        return [form for form in self._masks if form != MARK]

    def add(self, name: str, value: str) -> None:
        with self._lock:
            if len(value) < SHORTEST or value in self._masks:
                return
            while mask_for(name) in self._values:
                name += "_"
            for encoding, form in _encodings(value):
                if len(form) >= SHORTEST and form not in self._masks:
                    mask = mask_for(f"{name}.{encoding}" if encoding else name)
                    self._masks[form], self._values[mask] = mask, form
            self._pattern = re.compile("|".join(map(re.escape, sorted(self._masks, key=len, reverse=True))))

    def redact(self, text: str) -> str:
        """For text from outside. Masking it twice would mask the masks."""
        return self._pattern.sub(lambda found: self._masks[found[0]], text) if self else text

    def hide(self, text: str) -> str:
        """For messages, which may quote text that is already masked."""
        return self._pattern.sub(lambda found: found[0] if found[0] == MARK else self._masks[found[0]], text)

    def redact_json(self, text: str) -> str:
        """Mask JSON text so that it is still JSON, even where a secret stands as a number."""
        masked = self.redact(text)
        if masked != text:
            try:
                json.loads(masked)
            except ValueError:
                return json.dumps(_map_leaves(json.loads(text), self.redact), ensure_ascii=False)
        return masked

    def restore(self, text: str) -> str:
        if MARK not in text or not self:
            return text
        return re.sub(r"\[redacted:[\w.-]*\]", lambda found: self._values.get(found[0], found[0]), text)


def _map_leaves(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _map_leaves(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_leaves(item, change) for item in value]
    changed = change(str(value))
    return value if changed == str(value) else changed


def _encodings(value: str) -> Iterator[tuple[str, str]]:
    """The ways in which servers echo a value."""
    yield "", value
    escaped = json.dumps(value)[1:-1]
    yield "json", escaped
    yield "json-utf8", json.dumps(value, ensure_ascii=False)[1:-1]
    yield "json-slash", escaped.replace("/", "\\/")
    yield "json-html", re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", escaped)
    yield "json-twice", json.dumps(escaped)[1:-1]
    yield "json-slash-twice", json.dumps(escaped.replace("/", "\\/"))[1:-1]
    yield "repr", repr(value)[1:-1]
    yield "html", html.escape(value)
    yield "html-decimal", html.escape(value).replace("&#x27;", "&#39;").replace("&quot;", "&#34;")
    data = value.encode(errors="replace")
    yield "latin1", data.decode("latin-1")
    for name, form in {"url": quote(data, safe=""), "path": quote(data), "form": quote_plus(data)}.items():
        yield name, form
        yield f"{name}-lower", re.sub("%..", lambda found: found[0].lower(), form)
        yield f"{name}-twice", quote(form, safe="")
    yield "hex", data.hex()
    yield "hex-upper", data.hex().upper()
    for name, encode in {"base64": base64.b64encode, "base64url": base64.urlsafe_b64encode}.items():
        yield name, encode(data).decode()
        # Within a longer text the value starts at one of three offsets. Its edges share characters with neighbours.
        for offset in range(3):
            yield (
                f"{name}-{offset}",
                encode(bytes(offset) + data).decode()[(0, 2, 3)[offset] : (offset + len(data)) * 4 // 3],
            )
