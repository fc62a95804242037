"use strict";
// Everything from a row reaches the page as a text node, never as markup.
(() => {
  const PAGE = 20;
  const MAX_WORDS = 1200;
  const [search, filter, metric, marks, count, coverage, list, more] =
    ["search", "filter", "metric", "marks", "count", "coverage", "list", "more"].map((id) => document.getElementById(id));
  const number = (value) => value.toLocaleString("en");
  let matching = [];

  function make(tag, className, ...children) {
    const element = document.createElement(tag);
    if (className) element.className = className;
    element.append(...children.filter((child) => child != null && child !== false));
    return element;
  }

  // The text, with the words marked that are not in its longest common subsequence with the other.
  function marked(text, other) {
    const [ours, theirs] = [text, other ?? ""].map((each) => each.match(/\s*(?:[\p{L}\p{N}]+|\S)|\s+/gu) ?? []);
    if (!marks.checked || other == null || ours.length > MAX_WORDS || theirs.length > MAX_WORDS) return [text];
    const [a, b] = [ours, theirs].map((words) => words.map((word) => word.trim()));
    const longest = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
    for (let i = a.length - 1; i >= 0; i--) {
      for (let j = b.length - 1; j >= 0; j--) {
        longest[i][j] = a[i] === b[j] ? longest[i + 1][j + 1] + 1 : Math.max(longest[i + 1][j], longest[i][j + 1]);
      }
    }
    const runs = [];
    for (let i = 0, j = 0; i < a.length;) {
      const same = a[i] === b[j];
      if (!same && j < b.length && longest[i][j + 1] >= longest[i + 1][j]) { j++; continue; }
      if (runs.at(-1)?.same !== same) runs.push({ same, text: "" });
      runs.at(-1).text += ours[i++];
      if (same) j++;
    }
    return runs.flatMap(({ same, text }) => (same ? [text] : [text.match(/^\s*/)[0], make("mark", "", text.trimStart())]));
  }

  function badge(score) {
    const { passFail, higher } = data.metrics[score.metric];
    const passed = (value) => (value === 1) === higher;
    const said = (value) => (passFail && (value === 0 || value === 1) ? (passed(value) ? "pass" : "fail") : figure(score.metric, value));
    const tone = score.value == null ? "no_verdict" : passFail ? (passed(score.value) ? "good" : "bad") : "";
    const value = score.value == null ? score.status.replace("_", " ") : said(score.value);
    return make("span", `badge ${tone}`, `${score.metric}: ${value}${score.before == null ? "" : ` (was ${said(score.before)})`}`);
  }

  function outputCard(output, other) {
    const repeated = data.targets.find((target) => target.target_id === output.target_id).repeats > 1;
    const facts = [
      output.finish_reason && output.finish_reason !== "stop" && `ended by ${output.finish_reason}`,
      output.latency_ms != null && `${number(Math.round(output.latency_ms))} ms`,
      output.tool_calls && output.tool_calls !== "[]" && `tools: ${output.tool_calls}`,
      ...new Set(output.scores.map((score) => score.extracted != null && `extracted: ${score.extracted}`)),
      ...output.scores.map((score) => score.reason && score.status !== "target_failed" && `${score.metric}: ${score.reason}`),
    ];
    const said = output.turns
      ? output.turns.flatMap(([asked, answered]) => [make("p", "text quiet", `User: ${asked}`), make("p", "text", answered)])
      : [output.output != null && make("p", output.output ? "text" : "text quiet", ...marked(output.output || "(empty)", output.output ? other : null))];
    return make("div", "output",
      make("header", "", make("b", "", output.target_id, repeated ? ` #${output.repeat}` : ""), ...output.scores.map(badge)),
      ...said,
      output.error && make("p", "text bad", `${output.status}: ${output.error}`),
      ...facts.filter(Boolean).map((fact) => make("p", "text quiet", fact)));
  }

  function rowCard(row) {
    const given = [["input", row.input], ["expected", row.expected], ...row.fields].filter(([, value]) => value != null);
    const [first, second] = row.outputs;
    const card = make("article", "row",
      make("h3", "", row.row_id),
      make("dl", "", ...given.flatMap(([name, value]) => [make("dt", "", name), make("dd", "text", value)])),
      make("div", "outputs", ...row.outputs.map((output) => outputCard(output, output !== first ? first.output : second ? second.output : row.expected))));
    card.tabIndex = -1;
    return card;
  }

  const texts = (value) => (typeof value === "string" ? [value] : value && typeof value === "object" ? Object.values(value).flatMap(texts) : []);
  const searchable = (row) => (row.searchable ??= texts([
    row.row_id, row.input, row.expected, row.fields.map(([, value]) => value),
    row.outputs.map((output) => [output.output, output.error, output.turns, output.scores.map((score) => score.reason)]),
  ]).join("\n").toLowerCase());

  function showMore() {
    const cards = matching.slice(list.children.length, list.children.length + PAGE).map(rowCard);
    list.append(...cards);
    more.hidden = list.children.length >= matching.length;
    return cards[0];
  }

  function update() {
    const wanted = search.value.trim().toLowerCase();
    const isKind = (row) => !filter.value || row[filter.value] === true || row[filter.value]?.some((name) => !metric.value || name === metric.value);
    matching = data.rows.filter((row) => isKind(row) && (!wanted || searchable(row).includes(wanted)));
    count.textContent = `${number(matching.length)} ${matching.length === 1 ? "row" : "rows"}`;
    list.replaceChildren();
    showMore();
  }

  const held = Object.entries(data.totals).filter(([, total]) => total).map(([kind, total]) =>
    `${number(data.rows.filter((row) => row[kind]).length)} of ${number(total)} that ${kind.replace("differs", "differ")}`);
  coverage.textContent = (data.rows.length < data.total
    ? `This file holds ${number(data.rows.length)} of the run's ${number(data.total)} rows, the first of each kind: ${held.join(", ") || "all passed"}. `
    : `This file holds all ${number(data.total)} rows. `)
    + `Texts are cut at ${number(data.preview)} characters; evalyard show RUN ROW prints a row whole.`;
  for (const control of [search, filter, metric, marks]) control.addEventListener("input", update);
  more.addEventListener("click", () => showMore().focus());
  update();
})();
