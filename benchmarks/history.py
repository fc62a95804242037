"""A store of 1,000 runs."""

import json
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from offline import saved_outputs
from timing import EVALYARD, RUN, Line, race, script, timed

RUNS = 1000
TREND = "SELECT version, value, change FROM trends WHERE metric = 'contains' ORDER BY version"


def history(scratch: Path, rounds: int) -> Iterator[Line]:
    full, empty = saved_outputs(scratch / "history", 100), saved_outputs(scratch / "no-history", 100)
    half = [sys.executable, "-c", f"import evalyard\nfor _ in range({RUNS // 2}): evalyard.run('suite.yaml')"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(timed, [half, half], [full, full]))
    query = [*EVALYARD, "sql", TREND, "--json"]
    ours, start_up, bare = race(3 * rounds, (query, full), (query, empty), (script("bare_trend"), full))
    theirs = json.loads(bare.printed)
    if json.loads(ours.printed) != theirs["rows"] or len(theirs["rows"]) != RUNS:
        sys.exit("The trends differ.")
    reference = f"bare DuckDB's query, {theirs['seconds']:.2f} s, plus ours on an empty store, {start_up}"
    yield Line("Trend over 1,000 runs", ours, reference, ours.seconds / (theirs["seconds"] + start_up.seconds), 1.5)

    pairs = []
    for _ in range(3 * rounds):
        shutil.rmtree(empty / "store", ignore_errors=True)
        pairs.append((timed(RUN, full), timed(RUN, empty)))
    later, first = (sorted(own, key=lambda each: each.seconds)[len(own) // 2] for own in zip(*pairs, strict=True))
    yield Line("A run after 1,000", later, f"on an empty store, {first}", later.seconds / first.seconds, at_most=1.3)
