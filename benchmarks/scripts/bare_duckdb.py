"""Join, score and write Parquet, and nothing else."""

import json

import duckdb

duckdb.sql("SET enable_progress_bar = false")
duckdb.sql(r"""COPY (
    SELECT id, response, trim(response) = expected AS exact_match, contains(response, expected) AS contains,
           regexp_matches(response, 'ORD-\d{6}') AS regex
    FROM 'dataset.parquet'
    LEFT JOIN read_json('outputs.jsonl', columns = {id: 'VARCHAR', response: 'VARCHAR'}) USING (id)
) TO 'bare.parquet'""")
means = duckdb.sql("SELECT avg(COLUMNS('exact_match|contains|regex')::INT) FROM 'bare.parquet'")
print(json.dumps({"scores": dict(zip(means.columns, means.fetchall()[0], strict=True))}))
