"""Two-sided paired tests."""

from collections.abc import Sequence

import numpy as np
import scipy

from evalyard.analysis.intervals import SEED, Mean
from evalyard.scoring.batch import Floats

ALPHA = 0.05

_EXACT_CLUSTERS = 20
_DRAWS = 50_000
_SAMPLED_SIZES = 300


def mcnemar(only_a: int, only_b: int) -> float:
    """The exact test: a fair coin for each row on which the two disagree."""
    fewer, more = sorted((only_a, only_b))
    return 1.0 if fewer == more else min(1.0, 2 * float(scipy.special.betainc(more, fewer + 1, 0.5)))


def paired_t(difference: Mean) -> float:
    if difference.std_error:
        return 2 * float(scipy.special.stdtr(difference.n - 1, -abs(difference.value) / difference.std_error))
    # Equal differences make t infinite, though two rows prove little. Their signs are the evidence.
    return mcnemar(difference.n if difference.value else 0, 0)


def sign_flip(totals: Floats) -> float:
    """How often the clusters' summed differences, each given a random sign, add up to as much as they did."""
    sizes = np.abs(totals[np.abs(totals) > 1e-12])
    if not len(sizes):
        return 1.0
    observed = abs(totals.sum()) - 1e-9 * sizes.sum()
    if len(sizes) <= _EXACT_CLUSTERS:
        sums = np.zeros(1)
        for size in sizes:
            sums = np.concatenate([sums - size, sums + size])
        return float(np.mean(np.abs(sums) >= observed))
    distinct, counts = np.unique(sizes, return_counts=True)
    if len(distinct) == 1:
        return mcnemar(int((totals > 1e-12).sum()), int((totals < -1e-12).sum()))
    if len(distinct) > _SAMPLED_SIZES:
        return min(1.0, 2 * float(scipy.special.ndtr(-observed / np.linalg.norm(sizes))))
    random, sums = np.random.default_rng(SEED), np.zeros(_DRAWS)
    for size, count in zip(distinct, counts, strict=True):
        sums += size * (2 * random.binomial(count, 0.5, _DRAWS) - count)
    return (1 + int((np.abs(sums) >= observed).sum())) / (1 + _DRAWS)


def bootstrap_p(differences: Floats) -> float:
    """Twice the share of resampled differences on the far side of zero."""
    beyond = min(int((differences <= 0).sum()), int((differences >= 0).sum()))
    return min(1.0, 2 * (1 + beyond) / (1 + len(differences)))


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values, kind="stable")):
        adjusted[index] = highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted
