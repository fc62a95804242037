from pathlib import Path
from typing import Any

from prefect import State, flow

from evalyard.engine.request import Request
from evalyard.orchestration.flow import final_state, run_in_flow
from tasks.publish import publish_summary


@flow
def evaluate(suite: str = "data/suites/demo.yaml", limit: int | None = None) -> State[Any]:
    """Run a suite and publish its summary.

    Args:
        suite: The suite file, from the project's folder.
        limit: Evaluate only the first rows.
    """
    result = run_in_flow(Request(suite=Path(suite), limit=limit))
    publish_summary(result)
    return final_state(result)
