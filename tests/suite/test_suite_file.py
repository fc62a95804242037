import json
from textwrap import dedent

import pytest

from tests.support.app import completion

GOOD = dedent("""\
    name: s
    dataset: rows.jsonl
    evaluation:
      metrics:
        - exact_match
        - {metric: contains, value: x}
    targets:
      - name: Last week's batch
        type: static
        config:
          output_file: a.jsonl
""")

FORMS = """
dataset: rows.jsonl
datasets: {billing: billing.csv}
base_url: URL
concurrency: 16
repeats: 1
connectors:
  local: {provider: openai, base_url: "URL/v1", api_key: "${env.LLM_KEY}"}
evaluation: {metrics: [exact_match]}
targets:
  - {name: Saved, type: static, config: {output_file: a.jsonl, output_path: response}}
  - id: short
    type: prompt
    config: {llm_connector_ref: local, model: m, system_message: "Be brief.", temperature: 0.2, max_tokens: 80}
  - id: router
    type: agent
    config:
      endpoint: /route
      method: POST
      request_template: {text: "{{input.content}}"}
      headers: {Authorization: "Bearer {{secrets.ROUTER_KEY}}"}
      response_path: topic.name
      timeout_ms: 20000
  - id: answerer
    endpoint: /answer
    dataset: {id: billing}
    depends_on: {routed: router, topic: router.topic.name}
    headers: {X-Topic: "{{ topic }}", X-Key: "${env.ANSWER_KEY}"}
    request:
      format: json
      body: '{"q": "{{ question }}", "route": {{ routed }}}'
    response_path: data.choices[0].message.content
    retry_count: 2
    retry_delay: 1.0
"""


@pytest.fixture(autouse=True)
def files(project):
    project.rows(["x", "y"], a=["x", "no 1.10 True"])


def test_validate_stores_nothing(project):
    project.write("suite.yaml", GOOD)
    assert project.cli("validate", "suite.yaml").out == "suite.yaml is valid: 1 target, 2 metrics, 2 rows.\n"
    assert not (project.path / "data").exists()


@pytest.mark.parametrize(
    ("old", "new", "phrases"),
    [
        ("dataset:", "Datset:", ['suite.yaml:2: unknown key "Datset"', 'Did you mean "dataset"?']),
        ("output_file:", "output_fiel:", ['suite.yaml:11: unknown key "output_fiel"', '"output_file"?']),
        ("exact_match", "exact_macth", ["suite.yaml:5:", 'Did you mean "exact_match"?']),
        ("value: x", "treshold: 1", ['suite.yaml:6: unknown key "treshold"', '"threshold"?']),
        ("value: x", "threshold: high", ['suite.yaml:6: "threshold" must be a number', '"high"']),
        ("value: x", "threshold: 90", ["suite.yaml:6:", "0.9"]),
        ("value: x", "threshold: .nan", ["suite.yaml:6:", "threshold"]),
        ("value: x", "operator: '>'", ["suite.yaml:6:", 'needs a "threshold"']),
        ("value: x", "value: ''", ['suite.yaml:6: "value" is empty']),
        ("value: x", "value: ", ['suite.yaml:6: "value" is empty']),
        ("value: x", "name: exact_match", ['suite.yaml:6: two metrics are called "exact_match"']),
        ("contains, value: x", "regex", ['suite.yaml:6: "pattern" is required']),
        ("contains, value: x", "regex, pattern: '('", ['suite.yaml:6: "pattern" is not a valid']),
        ("contains, value: x", "numeric_match, pick: 2nd", ["suite.yaml:6:", "'last' or 'first'"]),
        ("value: x", "extract: {}", ["suite.yaml:6:", 'either "regex" or "json"']),
        ("value: x", "extract: {json: 'a[('}", ['suite.yaml:6: "json" is not a path']),
        ("type: static", "type: statik", ["suite.yaml:9:", '"static"?']),
        ("type: static", "type: static\n    output_file: b", ['suite.yaml:12: "output_file" is set both']),
        ("a.jsonl", "aa.jsonl", ["suite.yaml:11:", 'Did you mean "a.jsonl"?']),
        ("a.jsonl", "none-*.jsonl", ["suite.yaml:11: no file matches"]),
        ("rows.jsonl", "row.jsonl", ["suite.yaml:2:", "does not exist"]),
        ("rows.jsonl", "{id: other}", ['suite.yaml:2: there is no dataset "other"']),
        (
            "rows.jsonl",
            "{path: rows.jsonl, columns: {expected: gold}}",
            ['suite.yaml:2: "gold" is not a column'],
        ),
        ("name: s", "name: s\nname: t", ['suite.yaml:2: "name" is already set on line 1']),
        ("name: s", "name: {{ s }}", ["suite.yaml:1:", "needs quotes"]),
        ("  metrics:", "\tmetrics:", ["suite.yaml:4: not valid YAML"]),
        ("name: s", "name: " + "[" * 3000 + "]" * 3000, ["nested more than 64"]),
        (GOOD, "", ["suite.yaml:1: a suite is a block of keys"]),
    ],
    ids=lambda value: str(value)[:30],
)
@pytest.mark.parametrize("command", [["validate"], ["run", "--direct"]])
def test_errors_name_the_file_the_line_and_the_key(project, old, new, phrases, command):
    project.write("suite.yaml", GOOD.replace(old, new, 1))
    project.cli(*command, "suite.yaml").refused(*phrases)
    assert project.sql("FROM runs") == []


def test_an_alias_bomb_is_refused(project):
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]" for n in range(1, 12)]
    project.write("suite.yaml", "\n".join(["l0: &l0 x", *levels]))
    project.cli("validate", "suite.yaml").refused("once aliases are expanded")


def test_an_id_is_the_slug_of_the_name(project):
    project.write("suite.yaml", GOOD)
    project.run()
    assert project.column("targets", "target_id") == ["last-weeks-batch"]


@pytest.mark.parametrize("value", ["no", "1.10", "True"])
def test_unquoted_text_stays_as_typed(project, value):
    project.write("suite.yaml", GOOD.replace("value: x", f"value: {value}"))
    project.run()
    assert project.sql("SELECT value FROM scores WHERE metric = 'contains' ORDER BY row_id") == [
        {"value": 0},
        {"value": 1},
    ]


def test_json_with_tabs_and_paths_from_the_file(project):
    target = {"id": "😀", "type": "static", "output_file": "../a.jsonl"}
    suite = {"dataset": "../rows.jsonl", "evaluation": {"metrics": ["exact_match"]}, "targets": [target]}
    project.write("suites/nightly.json", json.dumps(suite, indent="\t"))
    assert project.cli("run", "suites/nightly.json", "--direct").code == 0
    assert project.sql("SELECT suite, target_id FROM runs JOIN targets USING (run_id)") == [
        {"suite": "nightly", "target_id": "😀"}
    ]


def test_a_targets_own_evaluation_and_dataset_replace_the_suites(project):
    project.write("other.csv", "id,expected\n1,z\n")
    project.run(
        datasets={"other": "other.csv"},
        targets=[
            "a",
            {
                "id": "b",
                "output_file": "a.jsonl",
                "dataset": {"id": "other"},
                "evaluation": {"metrics": ["contains"]},
            },
            {"id": "c", "output_file": "a.jsonl", "evaluation": {"metrics": []}},
        ],
    )
    found = [(each["target_id"], each["metric"], each["n"]) for each in project.latest("summaries")]
    assert found == [("a", "exact_match", 2), ("b", "contains", 1)]
    assert project.sql("SELECT count(*) AS n FROM outputs WHERE target_id = 'c'") == [{"n": 2}]


def test_every_form_of_target_runs(project, app, monkeypatch):
    for name in ("LLM_KEY", "ROUTER_KEY", "ANSWER_KEY"):
        monkeypatch.setenv(name, f"value-of-{name}")
    project.write("billing.csv", "id,question,expected\n1,Why?,x\n")
    app.reply = lambda seen: completion("x") | {"topic": {"name": "bills"}, "data": completion("x")}
    project.write("suite.yaml", FORMS.replace("URL", app.url))
    done = project.run()
    assert (done.code, done.err) == (0, "")
    assert project.column("targets", "n_error") == [0] * 4
    [answered] = [seen for seen in app.seen if seen.path == "/answer"]
    assert (answered.headers["X-Topic"], answered.json["q"], answered.json["route"]["topic"]) == (
        "bills",
        "Why?",
        {"name": "bills"},
    )
