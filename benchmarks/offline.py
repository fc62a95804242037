"""Saved outputs: `evalyard run --direct` beside a bare DuckDB script that joins, scores and writes Parquet."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

SUITE = r"""
name: benchmark
dataset: dataset.parquet
evaluation:
  metrics: [exact_match, contains, {metric: regex, pattern: 'ORD-\d{6}'}]
targets:
  - {id: saved, type: static, output_file: outputs.jsonl, output_path: response}
"""

BARE = r'''
import duckdb
duckdb.sql("SET enable_progress_bar = false")
duckdb.sql("""COPY (
    SELECT id, response, trim(response) = expected AS exact_match, contains(response, expected) AS contains,
           regexp_matches(response, 'ORD-\\d{6}') AS regex
    FROM 'dataset.parquet'
    LEFT JOIN read_json('outputs.jsonl', columns = {id: 'VARCHAR', response: 'VARCHAR'}) USING (id)
) TO 'bare.parquet'""")
means = "avg(contains::INT), avg(exact_match::INT), avg(regex::INT)"
print(list(duckdb.sql(f"SELECT {means} FROM 'bare.parquet'").fetchall()[0]))
'''


def make_data(folder: Path, rows: int) -> None:
    """Outputs of 300 characters, shuffled. A tenth are just the answer; half hold it; a third name an order."""
    (folder / "suite.yaml").write_text(SUITE)
    duckdb.sql(
        f"""COPY (SELECT 'row-' || i AS id, 'What is the code of ' || md5(i::VARCHAR) || '?' AS input,
                         md5('answer' || i) AS expected FROM range({rows}) t(i))
            TO '{folder}/dataset.parquet'"""
    )
    filler = " || ' ' || ".join(f"md5('{part}' || i)" for part in range(9))
    duckdb.sql(
        f"""COPY (SELECT 'row-' || i AS id,
                         CASE WHEN i % 10 = 0 THEN rpad(md5('answer' || i), 300, ' ')
                              ELSE right({filler} || if(i % 2 = 0, ' ' || md5('answer' || i), '...')
                                         || if(i % 3 = 0, ' ORD-' || (100000 + i % 900000), '.'), 300) END AS response
                  FROM (FROM range({rows}) t(i) ORDER BY hash(i)))
            TO '{folder}/outputs.jsonl'"""
    )


def timed(command: list[str], folder: Path) -> tuple[float, float, str]:
    """Seconds and peak megabytes of a whole process, and what it printed."""
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    started = time.perf_counter()
    process = subprocess.Popen(
        command, cwd=folder, env=environment | {"EVALYARD_STORE": "store"}, stdout=subprocess.PIPE, text=True
    )
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024, printed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    evalyard = [sys.executable, "-m", "evalyard"]
    commands = {
        "bare DuckDB": [sys.executable, "-c", BARE],
        "evalyard": [*evalyard, "run", "suite.yaml", "--direct"],
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_data(folder, options.rows)
        rounds = [{name: timed(command, folder) for name, command in commands.items()} for _ in range(options.rounds)]
        query = "SELECT any_value(value) AS value FROM summaries GROUP BY metric ORDER BY metric"
        ours = [row["value"] for row in json.loads(timed([*evalyard, "sql", query, "--format", "json"], folder)[2])]
    theirs = json.loads(rounds[0]["bare DuckDB"][2])
    if any(abs(a - b) > 1e-12 for a, b in zip(ours, theirs, strict=True)):
        sys.exit(f"The scores differ: {ours} against {theirs}")
    seconds = {name: statistics.median(each[name][0] for each in rounds) for name in commands}
    for name in commands:
        print(f"{name:12} {seconds[name]:6.2f} s {max(each[name][1] for each in rounds):6.0f} MB")
    print(f"{options.rows:,} rows, same scores: {seconds['evalyard'] / seconds['bare DuckDB']:.2f}× the bare script")


if __name__ == "__main__":
    main()
