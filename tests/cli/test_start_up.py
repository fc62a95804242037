import os

SLOW_TO_IMPORT = {"aiohttp", "jinja2", "pandas.core", "prefect", "scipy.special", "distributed", "loky"}


def test_an_offline_run_loads_no_library_that_it_does_not_use(project):
    project.rows(["a"], a=["a"])
    done = project.process("run", project.suite(), "--direct", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    modules = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert (done.code, "duckdb" in modules) == (0, True)
    assert not modules & SLOW_TO_IMPORT


def test_a_users_metric_finds_arrow_and_pandas_working_together(project):
    project.metrics("""
        @evalyard.metric
        def uses_both(output) -> bool:
            import pandas, pyarrow
            return pyarrow.array([pandas.NA], from_pandas=True).null_count == 1
    """)
    project.rows(["a"], a=["a"])
    project.process("run", project.suite(metrics=["exact_match", "uses_both"]), "--direct")
    assert project.column("summaries", "value") == [1, 1]
