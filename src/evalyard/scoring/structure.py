"""Metrics about the form of an output."""

import json
from typing import NoReturn

from evalyard.scoring.metric import RowMetric


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


class JsonValid(RowMetric):
    """The whole output is strict JSON: no fence, no trailing comma, no NaN."""

    metric = "json_valid"

    def score_row(self, output: str) -> bool:
        try:
            json.loads(output, parse_constant=_refuse, parse_int=str)
        except ValueError:
            return False
        return True
