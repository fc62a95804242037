from typing import Any

from prefect import State, flow

from evalyard.engine.quick import quick_request
from evalyard.orchestration.flow import final_state, run_in_flow
from evalyard.records import RunResult
from tasks.publish import publish_report


@flow
def compare(
    dataset: str = "data/datasets/questions.parquet",
    output_files: list[str] = ["data/outputs/smollm2-135m-instruct.jsonl", "data/outputs/flan-t5-base.jsonl"],  # noqa: B006
    metric: str = "token_f1",
    extract: str = "",
    output_path: str = "",
) -> State[Any]:
    """Compare files of saved outputs.

    Args:
        dataset: The dataset file, from the project's folder, with the columns id and expected.
        output_files: JSONL or batch result files, each as FILE or NAME=FILE.
        metric: A metric's name, or a block such as {metric: contains, ignore_case: true}.
        extract: A regular expression whose group holds the answer. Leave empty to score the whole output.
        output_path: The field that holds the output, if it is not obvious.
    """
    outcome = run_in_flow(quick_request(dataset, output_files, [metric], extract=extract, output_path=output_path))
    if isinstance(outcome, RunResult):
        publish_report(outcome.run.run_id, return_state=True)
    return final_state(outcome)
