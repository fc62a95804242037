"""Anthropic's Messages."""

from typing import Any

from evalyard.providers.replies import dig, error_text, finish_reason, joined, objects, text_at, tokens
from evalyard.records import Reply


def read_reply(body: Any) -> Reply:
    if not isinstance(dig(body, "content"), list):
        return Reply(error=error_text(body) if dig(body, "error") else f"not a message: {error_text(body)}")
    usage = body.get("usage")
    return Reply(
        output=joined([block for block in objects(body["content"]) if block.get("type") == "text"]),
        finish_reason=finish_reason(body.get("stop_reason")),
        # `input_tokens` alone leaves out what was written to or read from the cache.
        input_tokens=tokens(usage, "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
        output_tokens=tokens(usage, "output_tokens"),
        model=text_at(body, "model"),
    )


BATCH_ID = "custom_id"


def is_batch_line(line: dict[str, Any]) -> bool:
    return BATCH_ID in line and dig(line, "result", "type") in ("succeeded", "errored", "canceled", "expired")


def read_batch_line(line: dict[str, Any]) -> Reply:
    match dig(line, "result", "type"):
        case "succeeded":
            return read_reply(dig(line, "result", "message"))
        case "canceled" | "expired" as outcome:
            return Reply(error=f"{outcome}: the batch ended before this request ran")
    return Reply(error=error_text(line.get("result")))
