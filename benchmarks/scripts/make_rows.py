"""ROWS [jsonl]: a dataset, and shuffled outputs of 300 characters.

A tenth are just the answer, padded; half hold it; a third name an order.
"""

import sys

import duckdb

rows = int(sys.argv[1])
duckdb.sql("SET enable_progress_bar = false")
dataset = f"""SELECT 'row-' || i AS id, 'What is the code of ' || md5(i::VARCHAR) || '?' AS input,
                     md5('answer' || i) AS expected FROM range({rows}) t(i)"""
for ending in ("parquet", *sys.argv[2:]):
    duckdb.sql(f"COPY ({dataset}) TO 'dataset.{ending}'")
filler = " || ' ' || ".join(f"md5('{part}' || i)" for part in range(9))
duckdb.sql(
    f"""COPY (SELECT 'row-' || i AS id,
                     CASE WHEN i % 10 = 0 THEN rpad(md5('answer' || i), 300, ' ')
                          ELSE right({filler} || if(i % 2 = 0, ' ' || md5('answer' || i), '...')
                                     || if(i % 3 = 0, ' ORD-' || (100000 + i % 900000), '.'), 300) END AS response
              FROM (FROM range({rows}) t(i) ORDER BY hash(i)))
        TO 'outputs.jsonl'"""
)
