import csv
import json

import pyarrow.parquet as pq

OUTPUTS = ["=1+1", "+1", "-2", "@SUM(A1)", " =cmd", 'é, "b"\nc']


def test_a_run_in_each_format(project):
    project.rows(["=1+1"] * 6, a=OUTPUTS)
    project.run()
    for name in ("out/rows.parquet", "out/rows.jsonl", "out/rows.csv"):
        assert project.cli("export", "latest", "-o", name).code == 0
    rows = pq.read_table("out/rows.parquet").to_pylist()
    assert [row["output"] for row in rows] == OUTPUTS
    assert [row["exact_match"] for row in rows] == [1, 0, 0, 0, 0, 0]
    assert list(map(json.loads, (project.path / "out/rows.jsonl").read_text().splitlines())) == rows
    with (project.path / "out/rows.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["output"] for row in csv.DictReader(file)] == [f"'{text}" for text in OUTPUTS[:5]] + OUTPUTS[5:]


def test_a_failed_query_leaves_the_old_file(project):
    project.cli("sql", "SELECT 1 AS n", "--output", "q.jsonl")
    project.cli("sql", "SELECT 'x'::INT", "--output", "q.jsonl").refused("Could not convert")
    project.cli("sql", "SELECT 1", "--output", "q.txt").refused(".parquet, .jsonl or .csv")
    assert json.loads((project.path / "q.jsonl").read_text()) == {"n": 1}
