"""Gemini's generateContent."""

import re
from typing import Any

from evalyard.providers.replies import dig, error_text, finish_reason, joined, objects, text_at, tokens
from evalyard.records import Reply


def read_reply(body: Any) -> Reply:
    if dig(body, "error"):
        return Reply(error=error_text(body))
    body = _camel_case(body)
    candidate = dig(body, "candidates", 0)
    if candidate is None and not dig(body, "promptFeedback", "blockReason"):
        return Reply(error=f"no candidates in the reply: {error_text(body)}")
    parts = objects(dig(candidate, "content", "parts"))
    word = dig(candidate, "finishReason")
    if word == "MALFORMED_FUNCTION_CALL":
        return Reply(error="the model wrote a malformed function call")
    ended = "filtered" if candidate is None else finish_reason(word)
    usage = body.get("usageMetadata")
    return Reply(
        output=joined([part for part in parts if not part.get("thought")]),
        finish_reason="tool_calls" if ended == "stop" and any(part.get("functionCall") for part in parts) else ended,
        input_tokens=tokens(usage, "promptTokenCount"),
        # Thinking is billed as output, and the other providers count it there.
        output_tokens=tokens(usage, "candidatesTokenCount", "thoughtsTokenCount"),
        model=text_at(body, "modelVersion"),
    )


def _camel_case(value: Any) -> Any:
    """The API writes camelCase keys; files saved through the Python SDK have snake_case."""
    if isinstance(value, list):
        return [_camel_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        re.sub(r"_([a-z])", lambda letter: letter[1].upper(), key): item if key == "args" else _camel_case(item)
        for key, item in value.items()
    }


BATCH_ID = "key"


def is_batch_line(line: dict[str, Any]) -> bool:
    response = line.get("response")
    if isinstance(response, dict) and response:
        return not {"candidates", "promptFeedback", "prompt_feedback"}.isdisjoint(response)
    return BATCH_ID in line and not response and isinstance(line.get("error") or line.get("status"), dict)


def read_batch_line(line: dict[str, Any]) -> Reply:
    failure = line.get("error") or (not line.get("response") and line.get("status"))
    return Reply(error=error_text(failure)) if failure else read_reply(line.get("response"))
