"""Reading replies whose shape we do not control."""

from typing import Any

from evalyard.errors import clipped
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
    **dict.fromkeys(("safety", "recitation", "blocklist", "prohibited_content", "spii"), "filtered"),
    "refusal": "refusal",
}


def finish_reason(word: Any) -> FinishReason | None:
    return FINISH_REASONS.get(str(word).lower())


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
    return clipped(as_text(error) if message is None else f"{code}: {message}" if code else message, 1000)
