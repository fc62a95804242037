"""The `trends` view's query on stock DuckDB, with the time of the query alone."""

import json
import time

import duckdb

started = time.perf_counter()
found = duckdb.sql(
    """SELECT version, value,
              value - lag(value) OVER (PARTITION BY suite, target_id, metric, metric_hash ORDER BY version) AS change
       FROM 'store/runs/*/*/summaries.parquet' JOIN 'store/runs/*/*/runs.parquet' USING (run_id)
       WHERE metric = 'contains' ORDER BY version"""
)
rows = [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]
print(json.dumps({"rows": rows, "seconds": time.perf_counter() - started}))
