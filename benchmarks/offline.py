"""Saved outputs: `evalyard run --direct` beside a bare DuckDB script that joins, scores and writes Parquet."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import duckdb
from timing import column, race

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_data(folder, options.rows)
        theirs = json.loads(race(f"Offline, {options.rows:,} rows", BARE, folder, options.rounds)[0])
        ours = column("SELECT any_value(value) FROM summaries GROUP BY metric ORDER BY metric", folder)
    if any(abs(a - b) > 1e-12 for a, b in zip(ours, theirs, strict=True)):
        sys.exit(f"The scores differ: {ours} against {theirs}")


if __name__ == "__main__":
    main()
