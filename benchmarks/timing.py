"""Whole processes, timed in turn."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

EVALYARD = [sys.executable, "-m", "evalyard"]
RUN = [*EVALYARD, "run", "suite.yaml", "--direct"]


def timed(command: list[str], folder: Path) -> tuple[float, float, str]:
    """Seconds and peak megabytes of a whole process, and what it printed."""
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    started = time.perf_counter()
    process = subprocess.Popen(
        command, cwd=folder, env=environment | {"EVALYARD_STORE": "store"}, stdout=subprocess.PIPE, text=True
    )
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024, printed


def race(work: str, bare: str, folder: Path, rounds: int) -> list[str]:
    """Print how a run of suite.yaml compares with a bare script, and return what the script printed each time."""
    commands = {"bare script": [sys.executable, "-c", bare], "evalyard": RUN}
    results = [{name: timed(command, folder) for name, command in commands.items()} for _ in range(rounds)]
    seconds = {name: statistics.median(each[name][0] for each in results) for name in commands}
    print(f"{work}: {seconds['evalyard'] / seconds['bare script']:.2f}× the bare script")
    for name in commands:
        print(f"  {name:12} {seconds[name]:6.2f} s {max(each[name][1] for each in results):6.0f} MB")
    return [each["bare script"][2] for each in results]


def column(query: str, folder: Path) -> list[float]:
    return [
        value for row in json.loads(timed([*EVALYARD, "sql", query, "--json"], folder)[2]) for value in row.values()
    ]
