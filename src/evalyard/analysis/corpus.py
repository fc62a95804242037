"""The figure of a corpus metric, from its rows' additive statistics."""

import math

import numpy as np

from evalyard.database import Connection, one_row
from evalyard.scoring.batch import Floats
from evalyard.scoring.metric import Aggregate, figure


def unit_sums(con: Connection, relation: str) -> Floats:
    """A row per `unit` of the relation's scores: rows with statistics, rows at the worst score, the sums."""
    [width] = one_row(con, f"SELECT coalesce(max(len(statistics)), 0) FROM {relation}")
    sums = [
        "count(statistics)",
        "count(*) FILTER (statistics IS NULL AND value IS NOT NULL)",
        *(f"coalesce(fsum(statistics[{at + 1}]), 0)" for at in range(width)),
    ]
    columns = ", ".join(f"{each}::DOUBLE AS s{at}" for at, each in enumerate(sums))
    found = con.sql(f"SELECT {columns} FROM {relation} GROUP BY unit ORDER BY unit").fetchnumpy()
    return np.column_stack([np.asarray(column) for column in found.values()])


def corpus_figure(sums: Floats, aggregate: Aggregate, worst: float | None) -> float:
    """Failed rows have no statistics, so they pull the figure toward the worst score by their share."""
    answered, failed = sums[0], sums[1]
    if not answered:
        return worst if failed and worst is not None else math.nan
    value = figure(aggregate, sums[2:])
    return float((value * answered + (worst or 0) * failed) / (answered + failed)) if failed else value
