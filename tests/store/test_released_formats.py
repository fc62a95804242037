"""Stores as each release wrote them. The files in released/ are never made again."""

import json
import shutil
from pathlib import Path

import pytest

RELEASED = sorted((Path(__file__).parent / "released").iterdir())


@pytest.mark.parametrize("release", RELEASED, ids=lambda path: path.name)
def test_it_opens_whole_and_takes_new_runs(project, release):
    shutil.copytree(release / "store", project.path / "data/store")
    for view, rows in json.loads((release / "contents.json").read_text()).items():
        columns = ", ".join(f'"{name}"' for name in rows[0])
        assert project.sql(f"SELECT {columns} FROM {view} ORDER BY ALL") == rows
    assert "exact_match" in project.cli("show", "baseline").out
    assert project.cli("compare", "baseline:saved", "latest:saved", "--json").json()[0]["diff"] == 0.5
    assert project.cli("report").code == 0
    project.suite(name="kept", targets=["saved"], metrics=["contains"])
    assert project.cli("rescore", "baseline", "suite.yaml", "--target", "saved", "--direct").code == 0
    assert project.column("runs", "version") == [3]
