"""Our statistics against SciPy and statsmodels."""

import numpy as np
import pyarrow as pa
import pytest
import statsmodels.api as sm
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar as reference_mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from evalyard.analysis.intervals import (
    bootstrap,
    effective_count,
    mean_of,
    percentile_interval,
    t_interval,
    wilson,
)
from evalyard.analysis.significance import holm, mcnemar, paired_t, sign_flip
from evalyard.database import connect

SCORES = st.integers(-100, 100).map(lambda n: n / 100)


@pytest.fixture(scope="module")
def mean():
    with connect() as con:

        def of(values, clusters=None):
            con.register("t", pa.table({"v": np.array(values, float), "c": np.array(clusters or values)}))
            return mean_of(con, "t", "v", "c" if clusters else None)

        yield of


@given(st.integers(0, 5000), st.integers(0, 5000))
def test_wilson(right, wrong):
    assume(right + wrong)
    assert wilson(right / (right + wrong), right + wrong) == approx(
        proportion_confint(right, right + wrong, method="wilson"), abs=1e-12
    )


@given(st.integers(0, 200_000), st.integers(-300, 300))
def test_mcnemar(a, more):
    b = max(0, a + more)
    assert mcnemar(a, b) == approx(reference_mcnemar([[1, a], [b, 1]], exact=True).pvalue, rel=1e-7)


@given(st.lists(SCORES, min_size=2, max_size=40).filter(lambda values: len(set(values)) > 1))
def test_t_interval_and_paired_t(mean, values):
    reference = stats.ttest_1samp(values, 0)
    assert t_interval(mean(values)) == approx(tuple(reference.confidence_interval()), abs=1e-9)
    assert paired_t(mean(values)) == approx(reference.pvalue, abs=1e-9)


@given(st.lists(st.tuples(SCORES, st.integers(0, 5)), min_size=3, max_size=40))
def test_clustered_standard_error(mean, rows):
    values, clusters = map(list, zip(*rows, strict=True))
    assume(len(set(clusters)) > 1)
    fit = sm.OLS(values, np.ones(len(values))).fit(cov_type="cluster", cov_kwds={"groups": clusters})
    assert mean(values, clusters).std_error == approx(fit.bse[0], abs=1e-7)


def test_repeats_that_always_agree_count_as_one_row(mean):
    values, clusters = np.repeat([0, 1] * 25, 4).tolist(), np.repeat(range(50), 4).tolist()
    assert effective_count(mean(values, clusters)) == approx(49)
    assert effective_count(mean([1] * 200, clusters)) == 50


def reference_flip(totals, resamples):
    options = {"permutation_type": "samples", "n_resamples": resamples, "rng": 1, "vectorized": True}
    return stats.permutation_test((np.array(totals, float),), np.sum, **options).pvalue


@settings(max_examples=50)
@given(st.lists(st.integers(-9, 9), min_size=2, max_size=9))
def test_exact_sign_flip(totals):
    assert sign_flip(np.array(totals) / 7) == approx(reference_flip(totals, np.inf))


@pytest.mark.parametrize(("clusters", "digits"), [(40, 0), (60, 3), (600, 3)])
def test_sign_flip_over_many_clusters(clusters, digits):
    totals = np.random.default_rng(clusters).normal(1.5 / clusters**0.5, 1, clusters).round(digits)
    assert sign_flip(totals) == approx(reference_flip(totals, 4000), abs=0.03)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
@settings(max_examples=30)
def test_holm(p_values):
    assert holm(p_values) == approx(list(multipletests(p_values, method="holm")[1]))


@pytest.mark.parametrize("rows", [300, 12_000])
def test_bootstrap(rows):
    random = np.random.default_rng(rows)
    words = random.integers(1, 30, rows)
    hits = random.binomial(words, random.random(rows))
    reference = stats.bootstrap(
        (hits, words),
        lambda h, w, axis: h.sum(axis) / w.sum(axis),
        paired=True,
        method="percentile",
        n_resamples=1000,
        rng=1,
    )
    ours = percentile_interval(bootstrap(np.column_stack([hits, words]).astype(float), lambda sums: sums[0] / sums[1]))
    assert ours == approx(tuple(reference.confidence_interval), abs=0.3 * reference.standard_error)
