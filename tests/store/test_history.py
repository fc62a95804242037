from datetime import UTC, datetime

import duckdb
import pytest


@pytest.fixture(autouse=True)
def four_nights(project):
    for outputs in ("xxy", "xyy", "xxy", "xxx"):
        project.rows(["x"] * 3, a=list(outputs))
        project.run()
    project.cli("tag", "s@2", "baseline")


def values(project, query, *options):
    return [tuple(row.values()) for row in project.cli("sql", query, "--format", "json", *options).json()]


def test_the_history_views(project):
    assert values(project, "SELECT round(3 * change), is_baseline FROM trends ORDER BY version") == [
        (None, False),
        (-1, True),
        (1, False),
        (1, False),
    ]
    assert values(project, "SELECT version, row_id, direction FROM flips ORDER BY 1") == [
        (2, "2", "lost"),
        (3, "2", "gained"),
        (4, "3", "gained"),
    ]
    assert values(project, "SELECT row_id, flips, pass_rate FROM flaky_rows") == [("2", 2, 0.75)]
    project.write("b.jsonl", [{"id": 1, "response": "x"}])
    project.run(targets=["b"])
    project.run("--limit", "1")
    assert values(project, "SELECT rank, target_id, version FROM leaderboard ORDER BY 1") == [(1, "a", 4), (2, "b", 5)]


def test_as_of(project):
    [(second,)] = values(project, "SELECT finished_at FROM runs WHERE version = 2")
    moments = {"3": 3, "s@1": 1, "baseline": 2, second: 2, f"{datetime.now(UTC):%Y-%m-%d}": 4, "2001-01-01": 0}
    assert {when: values(project, "SELECT count(*) FROM trends", "--as-of", when)[0][0] for when in moments} == moments
    project.cli("sql", "FROM runs", "--as-of", "01/02/2026").refused("Write it as")


def test_the_views_file_holds_no_data_and_sees_later_runs(project):
    for _ in range(2):
        assert project.cli("views", "history.duckdb").code == 0
    project.run()
    with duckdb.connect("history.duckdb", read_only=True) as con:
        assert con.sql("SELECT max(version), count(*) FILTER (is_baseline) FROM trends").fetchall() == [(5, 1)]
        assert con.sql("FROM duckdb_tables()").fetchall() == []


def test_prune_acts_only_on_request_and_spares_tagged_and_newest_runs(project):
    project.cli("prune").refused("Nothing was removed")
    assert "Would remove 2 runs" in project.cli("prune", "--keep", "1", "--dry-run").out
    assert "Removed 0 runs" in project.cli("prune", "--keep", "1", "--older-than", "1").out
    project.cli("prune", "--older-than", "0")
    project.run()
    assert values(project, "SELECT version FROM runs ORDER BY 1") == [(2,), (4,), (5,)]


def test_tags_belong_to_a_suite(project):
    assert "s v2" in project.cli("show", "baseline").out
    project.run("--tag", "baseline", name="other")
    project.cli("show", "baseline").refused("other@baseline", "s@baseline")
    assert "s v2" in project.cli("show", "s@baseline").out
    project.cli("tag", "s@baseline", "baseline", "--delete")
    assert "other v1" in project.cli("show", "baseline").out
    project.cli("tag", "latest", "7").refused("cannot be a tag")
