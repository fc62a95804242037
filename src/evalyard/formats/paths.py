"""Paths into JSON: a field name, a dotted path, or full JSONPath."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from evalyard.errors import listing

MISSING: Any = object()

_KEY = r"(?!['\"])[^.\[\]*()?`$@]+"
_STEP = re.compile(rf"""\.(\$?{_KEY})|\[(-?\d+)\]|\['([^'\\]*)'\]|\["([^"\\]*)"\]""")


class JsonPath:
    """Plain paths are walked here: jsonpath-ng cannot parse keys like `2fa` and ignores `items.0`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.steps = _plain_steps(text.strip())
        if self.steps is None:
            from jsonpath_ng.ext import parse

            try:
                self._expression = parse(text)
            except Exception as error:
                raise ValueError(f"is not a path such as choices[0].text or $.items[*].id ({error})") from None

    @staticmethod
    @lru_cache(1024)
    def of(text: str) -> "JsonPath":
        return JsonPath(text)

    def find(self, document: Any) -> Any:
        """The value at the path, or MISSING. A wildcard or slice gives a list, however many it matches."""
        if isinstance(document, dict) and self.text in document:
            return document[self.text]
        if self.steps is None:
            return self._search(document)
        for step in self.steps:
            if isinstance(document, dict):
                document = document.get(str(step), MISSING)
            elif isinstance(document, list) and re.fullmatch(r"-?\d+", str(step)):
                document = document[int(step)] if -len(document) <= int(step) < len(document) else MISSING
            else:
                return MISSING
        return document

    def _search(self, document: Any) -> Any:
        try:
            values = [match.value for match in self._expression.find(document)]
        except (TypeError, LookupError, AttributeError, ValueError):
            # jsonpath-ng raises these where the document has another shape than the path expects.
            return MISSING
        if not values:
            return MISSING
        return values if len(values) > 1 or re.search(r"\*|\[-?\d*:", self.text) else values[0]

    def is_empty_in(self, document: Any) -> bool:
        """Whether the list that this path's first wildcard or filter runs over is there."""
        head = re.split(r"\[[*?]|\[-?\d*:", self.text)[0]
        return head != self.text and isinstance(JsonPath(head or "$").find(document), list)

    def not_found(self, document: Any) -> str:
        present = [path for path, _ in islice(leaves(document), 13)]
        return f'"{self.text}" matches nothing. Paths present: {listing(present[:12] + ["…"] * (len(present) > 12))}.'


def leaves(document: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each path that ends in a plain value. A list stands for its first two items."""
    if isinstance(document, dict) and document and len(prefix) < 200:
        for key, value in document.items():
            step = f".{key}" if re.fullmatch(_KEY, key) else f"['{key}']"
            yield from leaves(value, prefix + step)
    elif isinstance(document, list) and document and len(prefix) < 200:
        for index, value in enumerate(document[:2]):
            yield from leaves(value, f"{prefix}[{index}]")
    else:
        yield prefix.removeprefix(".") or "$", document


def _plain_steps(text: str) -> list[str | int] | None:
    rest = re.sub(r"^\$(?=$|[.\[])", "", text)
    if rest == text and not rest.startswith((".", "[")):
        rest = "." + rest
    steps: list[str | int] = []
    while rest:
        step = _STEP.match(rest)
        if not step:
            return None
        steps.append(int(step[2]) if step[2] else step[1] or step[3] or step[4] or "")
        rest = rest[step.end() :]
    return steps
