"""What `evalyard test` shows: the request, each step, the output, and for a failure the likely fix."""

import json
import re
from collections.abc import Iterator
from typing import Any

from evalyard.database import connect
from evalyard.errors import clipped
from evalyard.formats.paths import leaves
from evalyard.report.rows import records, score_line
from evalyard.secrets.credentials import says_secret, without_credentials
from evalyard.secrets.redactor import MARK, Redactor, mask_for
from evalyard.store.folder import RunFolder
from evalyard.targets.answers import Answer, Probe
from evalyard.transport.failures import FIXES
from evalyard.transport.messages import HttpRequest

# Text, its indent, and a style.
Line = tuple[str, int, str]

SHOWN_CHARS = 4000


def probe_lines(probe: Probe, folder: RunFolder, redactor: Redactor) -> Iterator[Line]:
    with connect() as con:
        for target in folder.result.targets:
            [output] = records(con, f"FROM {folder.outputs(target)} ORDER BY repeat LIMIT 1")
            source = (
                "a saved reply"
                if probe.sample is not None
                else "the given input"
                if probe.values
                else f"row {output['row_id']}"
            )
            yield f"{target.target_id} · {source}", 0, "bold"
            if request := probe.requests.get(target.target_id):
                yield from _request_lines(request, redactor)
            answer = probe.answers.get(target.target_id)
            for step in answer.steps if answer else ():
                status = f"HTTP {step.status}" if step.status else "failed" if step.failure else "ok"
                yield f"{step.name}: {status} in {step.elapsed_ms:,.0f} ms", 2, "red" if step.failure else "green"
            yield from _output_lines(output)
            if output["status"] == "ok":
                for score in records(con, f"FROM {folder.scores(target)} WHERE repeat = {output['repeat']}"):
                    yield score_line(score), 2, "cyan"
            else:
                yield from _failure_lines(output, answer, redactor)
            yield "", 0, ""


def _request_lines(request: HttpRequest, redactor: Redactor) -> Iterator[Line]:
    def shown(text: str) -> str:
        # A mask that went through URL escaping is harder to read, and no safer.
        text = re.sub(r"%5Bredacted%3A([\w.-]*)%5D", rf"{MARK}\1]", redactor.hide(text))
        return clipped(without_credentials(text), SHOWN_CHARS)

    yield f"{request.method} {shown(request.url)}", 2, ""
    for name, value in request.headers.items():
        value = shown(value)
        yield f"{name}: {mask_for(name) if says_secret(name) and MARK not in value else value}", 2, "dim"
    if request.body:
        yield shown(request.body.decode(errors="replace")), 2, ""


def _output_lines(output: dict[str, Any]) -> Iterator[Line]:
    if output["output"] is not None:
        yield "output:" if output["status"] == "ok" else "output so far:", 2, "bold"
        yield clipped(output["output"], SHOWN_CHARS) or "(empty)", 4, ""
    for name in ("finish_reason", "contexts", "tool_calls", "input_tokens", "output_tokens", "cost_usd"):
        if output[name] not in (None, "[]"):
            value = f"{output[name]:g}" if isinstance(output[name], float) else str(output[name])
            yield f"{name.replace('_', ' ')}: {clipped(value, 500)}", 2, "dim"
    if output["finish_reason"] == "length":
        yield "The reply was cut off. Raise max_tokens; reasoning counts toward it.", 2, "yellow"


def _failure_lines(output: dict[str, Any], answer: Answer | None, redactor: Redactor) -> Iterator[Line]:
    step = (
        "reading the reply"
        if answer and answer.cause == "reply"
        else answer.steps[-1].name
        if answer and answer.steps
        else "building the request"
    )
    yield f"Failed at {step}: {output['error']}" if answer else f"Not called: {output['error']}", 2, "red"
    if answer and answer.cause:
        yield f"Likely fix: {FIXES[answer.cause]}", 2, "yellow"
    if output["raw"]:
        texts = [(path, value) for path, value in leaves(json.loads(output["raw"])) if isinstance(value, str)]
        for path, value in sorted(texts, key=lambda leaf: -len(leaf[1].split()))[:5]:
            yield f"response_path: {path}   # {clipped(' '.join(value.split()), 60)}", 4, ""
