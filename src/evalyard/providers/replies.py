"""Reading replies whose shape we do not control."""

import json
from contextlib import suppress
from typing import Any

from evalyard.formats.values import as_text
from evalyard.records import FinishReason

# Every provider's words for why a reply ended, in lower case.
FINISH_REASONS: dict[str, FinishReason] = {
    **dict.fromkeys(("stop", "end_turn", "stop_sequence", "eos", "completed"), "stop"),
    **dict.fromkeys(
        ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded", "pause_turn"), "length"
    ),
    **dict.fromkeys(("tool_calls", "tool_use", "function_call"), "tool_calls"),
    **dict.fromkeys(("filtered", "content_filter", "content_filtered", "guardrail_intervened"), "filtered"),
    **dict.fromkeys(("safety", "recitation", "blocklist", "prohibited_content", "spii", "model_armor"), "filtered"),
    "refusal": "refusal",
}
_NAME_KEYS = ("name", "tool", "tool_name", "toolName", "function")
_ARGUMENT_KEYS = ("arguments", "args", "input", "kwargs", "parameters", "tool_input")


def finish_reason(word: Any) -> FinishReason | None:
    return FINISH_REASONS.get(str(word).lower().replace("-", "_"))


def dig(value: Any, *steps: str | int) -> Any:
    """The value at these keys and indexes, or None."""
    for step in steps:
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, dict) else None
        else:
            value = value[step] if isinstance(value, list) and step < len(value) else None
    return value


def objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text_at(value: Any, *steps: str | int) -> str | None:
    found = dig(value, *steps)
    return None if found is None else as_text(found)


def joined(parts: list[dict[str, Any]]) -> str:
    return "".join(text_at(part, "text") or "" for part in parts)


def tokens(usage: Any, *keys: str) -> int | None:
    """The sum of the counts that are there; None if none is."""
    counts = [count for key in keys if isinstance(count := dig(usage, key), int | float) and 0 <= count < 2**53]
    return int(sum(counts)) if counts else None


def error_text(error: Any) -> str:
    """An error body's code and message, under however many `error` keys."""
    while dig(error, "error"):
        error = error["error"]
    message = text_at(error, "message")
    code = dig(error, "status") or dig(error, "code") or dig(error, "type")
    return as_text(error) if message is None else f"{code}: {message}" if code else message


def tool_calls(calls: Any) -> list[dict[str, Any]]:
    """Tool calls in any common spelling, each as a `name` and `arguments`."""
    found = []
    for call in calls if isinstance(calls, list) else [calls]:
        inner = dig(call, "function") or dig(call, "functionCall") or call
        inner = inner if isinstance(inner, dict) else call
        name = call if isinstance(call, str) else next(filter(None, (dig(inner, key) for key in _NAME_KEYS)), None)
        arguments: Any = next((value for key in _ARGUMENT_KEYS if (value := dig(inner, key)) is not None), {})
        if isinstance(arguments, str):
            with suppress(ValueError, RecursionError):
                arguments = json.loads(arguments or "{}")
        if name:
            found.append({"name": as_text(name), "arguments": arguments})
    return found
