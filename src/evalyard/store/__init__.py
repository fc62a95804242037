"""The store: a folder of immutable Parquet per run, and the SQL views over them."""
