import csv
import io
import subprocess
import sys

import pytest


def imported(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "evalyard", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_nothing_heavy_and_direct_no_prefect(project):
    assert not imported("--help") & {"duckdb", "pyarrow", "prefect", "pydantic", "numpy"}
    project.rows(["x"], a=["x"])
    assert imported("run", project.suite(), "--direct") & {"duckdb", "prefect"} == {"duckdb"}


def test_show_a_run_and_a_row(project):
    project.rows(["x", "y"], a=["x", "[bold]\x1b]0;title\x07"], b=["x", None])
    printed = project.run(targets=["a", "b"]).out
    assert project.cli("show", project.column("runs", "run_id")[0]).out == printed
    row = project.cli("show", "latest", "2").out
    for phrase in (
        "input: q2",
        "expected: y",
        "a · ok",
        "[bold]\\x1b]0;title\\x07",
        "b · missing",
        "exact_match: 0",
    ):
        assert phrase in row
    project.cli("show", "latest", "9").refused('no row "9"')
    project.cli("show", "s@9").refused('no run "s@9"')
    project.cli("show", "ss@1").refused('Did you mean "s"?')


def test_sql_formats(project):
    query = "SELECT '=1+1' AS a, -2 AS a, sum(1) AS total, 'nan'::DOUBLE AS odd, [1] AS list, DATE '2026-01-02' AS day"
    assert project.sql(query) == [{"a": "=1+1", "a_1": -2, "total": 1, "odd": None, "list": [1], "day": "2026-01-02"}]
    [_, cells] = csv.reader(io.StringIO(project.cli("sql", query, "--format", "csv").out))
    assert cells == ["'=1+1", "-2", "1", "", "[1]", "2026-01-02"]
    assert "The first 200 rows" in project.cli("sql", "FROM range(999)").out


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["sql", "FROM scroes"], "Views: runs"),
        (["sql", "SELEC 1"], "syntax error"),
        (["sql", "SELECT 'x'::INT"], "Could not convert"),
        (["sql", "FROM sqlite_scan('x.db', 't')"], "sqlite_scan"),
        (["show", "latest"], "has no runs"),
        (["run", "absent.yaml", "--direct"], "does not exist"),
        (["run"], "Missing argument"),
    ],
)
def test_bad_arguments(project, arguments, phrase):
    project.cli(*arguments).refused(phrase)


def test_target_and_dataset_options(project):
    project.rows(["x"], a=["x"], b=["y"])
    project.write("other.csv", "id,expected\n1,y\n")
    project.run("--target", "b", "--dataset", "other.csv", targets=["a", "b"])
    assert [(each["target_id"], each["value"]) for each in project.latest("summaries")] == [("b", 1)]
    project.run("--target", "c").refused("Targets: a, b")
