from pathlib import Path
from typing import Any

from prefect import State, flow

from evalyard.engine.request import Request
from evalyard.orchestration.flow import probe_in_flow
from evalyard.targets.answers import Probe


@flow(name="test-target")
def test_target(
    suite: str = "data/suites/rag.yaml", target: str = "generator", input: str = "", row: str = "", host: str = ""
) -> State[Any]:
    """Send one input to a target, and show each step as an artifact.

    Args:
        suite: The suite file, from the project's folder.
        target: The target's id.
        input: The text to send. Leave empty to send a row of the dataset.
        row: The id of that row. Leave empty for the first.
        host: The base URL of relative endpoints, or ID=URL for one target.
    """
    request = Request(suite=Path(suite), targets=[target], hosts=[host] if host else [])
    return probe_in_flow(request, Probe(row or None, {"input": input} if input else {}))
