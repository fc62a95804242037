"""95% intervals."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from evalyard.database import Connection, one_row
from evalyard.scoring.batch import Floats

Interval = tuple[float, float]

Z = 1.959963984540054
BOOTSTRAP_DRAWS = 2000
BOOTSTRAP_UNITS = 5000
SEED = 0


@dataclass(frozen=True)
class Mean:
    """A mean, and its standard error with whole clusters as the independent units."""

    value: float
    n: int
    clusters: int
    std_error: float | None


def mean_of(con: Connection, relation: str, value: str, cluster: str | None) -> Mean | None:
    if cluster is None:
        n, mean, variance = one_row(con, f"SELECT count({value}), favg({value}), var_samp({value}) FROM {relation}")
        return Mean(mean, n, n, None if n < 2 else math.sqrt(variance / n)) if n else None
    n, mean, clusters, squares = one_row(
        con,
        f"""WITH parts AS (SELECT fsum({value}) AS total, count({value}) AS size FROM {relation}
                           WHERE {value} IS NOT NULL GROUP BY {cluster}),
                 whole AS (SELECT fsum(total) / sum(size) AS mean FROM parts)
            SELECT sum(size), any_value(mean), count(*), fsum(pow(total - size * mean, 2)) FROM parts, whole""",
    )
    if not n:
        return None
    return Mean(mean, n, clusters, None if clusters < 2 else math.sqrt(squares * clusters / (clusters - 1)) / n)


def wilson(share: float, n: float) -> Interval:
    centre = share + Z * Z / (2 * n)
    spread = Z * math.sqrt(share * (1 - share) / n + Z * Z / (4 * n * n))
    low, high = (centre - spread) / (1 + Z * Z / n), (centre + spread) / (1 + Z * Z / n)
    return 0.0 if share == 0 else low, 1.0 if share == 1 else high


def effective_count(mean: Mean) -> float:
    """How many independent pass/fail rows would give this standard error; never more than there are."""
    if mean.clusters == mean.n:
        return mean.n
    spread = mean.value * (1 - mean.value)
    # With all rows alike, or one cluster, nothing shows that a cluster's rows are independent.
    if mean.std_error is None or spread == 0:
        return mean.clusters
    return min(mean.n, spread / mean.std_error**2) if mean.std_error else mean.n


def t_interval(mean: Mean) -> Interval | None:
    if mean.std_error is None:
        return None
    spread = float(scipy.special.stdtrit(mean.clusters - 1, 0.975)) * mean.std_error
    return mean.value - spread, mean.value + spread


def quantile_of(con: Connection, relation: str, share: float, clustered: bool) -> tuple[float | None, Interval | None]:
    """A quantile of `value`, with Woodruff's interval: the share of rows below it has one, and that maps back."""
    [value] = one_row(con, f"SELECT quantile_cont(value, {share}) FROM {relation}")
    below = (
        None if value is None else mean_of(con, relation, f"(value <= {value!r})::INT", "unit" if clustered else None)
    )
    if below is None:
        return None, None
    low, high = wilson(share, effective_count(below))
    [ends] = one_row(con, f"SELECT quantile_disc(value, [{low}, {high}]) FROM {relation}")
    return value, (min(ends[0], value), max(ends[1], value))


def clip(interval: Interval | None, low: float | None, high: float | None) -> Interval | None:
    """Hold an interval to the values that can occur. With no interval, those are all that is known."""
    if interval is None:
        return None if low is None or high is None else (low, high)
    return interval[0] if low is None else max(low, interval[0]), interval[1] if high is None else min(
        high, interval[1]
    )


def bootstrap(units: Floats, figure: Callable[[Floats], float]) -> Floats:
    """The figure over seeded resamples of `units`, which holds a row of additive statistics per unit."""
    random = np.random.default_rng(SEED)
    if len(units) > BOOTSTRAP_UNITS:
        # Sums over random groups of units vary as sums over the units do, and cost far less to resample.
        edges = np.linspace(0, len(units), BOOTSTRAP_UNITS, endpoint=False).astype(int)
        units = np.add.reduceat(random.permutation(units), edges)
    size = len(units)
    weights = (np.bincount(random.integers(size, size=size), minlength=size) for _ in range(BOOTSTRAP_DRAWS))
    figures: Floats = np.array([figure(weight @ units) for weight in weights])
    return figures[np.isfinite(figures)]


def percentile_interval(figures: Floats) -> Interval | None:
    if not len(figures):
        return None
    low, high = np.quantile(figures, [0.025, 0.975])
    return float(low), float(high)
