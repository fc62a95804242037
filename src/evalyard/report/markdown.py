"""A run's summary as Markdown."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from evalyard.records import RunResult
from evalyard.report import sentences
from evalyard.report.terminal import inert


def escaped(text: str) -> str:
    """Text that stays text: no markup, no link, no mention, no new line."""
    text = re.sub(r"[\\`*\[\]<>|~&#!$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(inert(text).split()))
    # Renderers link bare addresses and @names even when escaped; a zero-width space stops them.
    return re.sub(r"(?i)(@|:(?=//)|www(?=\.))", "\\1\u200b", text)


def markdown_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [headers, ["---"] * len(headers), *rows]
    return ["| " + " | ".join(map(escaped, line)) + " |" for line in lines]


def summary_markdown(result: RunResult) -> str:
    lines = [f"## {escaped(sentences.verdict(result.run))}", "", escaped(sentences.heading(result.run)), ""]
    for gate in result.gates:
        lines.append(f"- **{sentences.gate_label(gate)}** {escaped(sentences.gate_line(gate, result))}")
    if result.summaries:
        lines += ["", *markdown_table(*sentences.score_table(result))]
    for heading, group in groupby(result.comparisons, sentences.pair_heading):
        lines += ["", f"**{escaped(heading)}**", ""]
        for comparison in group:
            lines.append(f"- {escaped(f'{comparison.metric}: {sentences.finding(comparison)}')}")
            lines += [f"  - {escaped(detail)}" for detail in sentences.finding_details(comparison)]
    for target in result.targets:
        if notes := sentences.target_notes(target, result):
            lines += ["", f"**{escaped(target.target_id)}**", "", *(f"- {escaped(note)}" for note in notes)]
    for note in result.run.notes:
        lines += ["", escaped(note)]
    return "\n".join(lines) + "\n"
