"""The offline work by pydantic-evals, with its report stored as JSON."""

import json
import re
import statistics
from dataclasses import dataclass
from pathlib import Path

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected, Evaluator
from pydantic_evals.reporting import EvaluationReportAdapter


@dataclass
class TextChecks(Evaluator):
    async def evaluate(self, ctx):
        return {"contains": ctx.expected_output in ctx.output, "regex": bool(re.search(r"ORD-\d{6}", ctx.output))}


async def saved_output(row_id):
    return outputs[row_id]


with Path("outputs.jsonl").open() as saved, Path("dataset.jsonl").open() as dataset:
    outputs = {line["id"]: line["response"].strip() for line in map(json.loads, saved)}
    cases = [
        Case(name=row["id"], inputs=row["id"], expected_output=row["expected"]) for row in map(json.loads, dataset)
    ]
evaluators = [EqualsExpected(evaluation_name="exact_match"), TextChecks()]
report = Dataset(name="benchmark", cases=cases, evaluators=evaluators).evaluate_sync(saved_output, progress=False)
Path("pydantic.json").write_bytes(EvaluationReportAdapter.dump_json(report))
names = ("exact_match", "contains", "regex")
scores = {name: statistics.fmean(case.assertions[name].value for case in report.cases) for name in names}
print(json.dumps({"scores": scores}))
