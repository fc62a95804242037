"""How often the regression gate cries wolf, and how often it catches a 5-point drop. Seeded.

Of each dataset's rows 65% always pass, 15% always fail and 20% pass by a chance of their own. A suite has three
pass/fail metrics and two continuous ones. Each baseline is one night, held fixed for twenty more.
"""

from types import SimpleNamespace

import numpy as np

from evalyard.analysis.intervals import Mean
from evalyard.analysis.regression import Evidence, Watch, regression_gates
from evalyard.analysis.significance import mcnemar, paired_t
from evalyard.records import Comparison
from evalyard.suite.regression import Regression, Watched

METRICS, PASS_FAIL = 5, 3
SCALE = SimpleNamespace(drift_floor=None, corpus=False, range_low=0, range_high=1)
SIDE = SimpleNamespace(summaries={"metric": SCALE})


def night(random: np.random.Generator, chances: np.ndarray) -> np.ndarray:
    scores = (random.random(chances.shape) < chances).astype(float)
    scores[PASS_FAIL:] = np.clip(0.1 + 0.8 * chances + random.normal(0, 0.1, chances.shape), 0, 1)[PASS_FAIL:]
    return scores


def evidence(now: np.ndarray, baseline: np.ndarray, pass_fail: bool) -> Evidence:
    diff, n = now - baseline, len(now)
    gained, lost = int((diff > 0).sum()), int((diff < 0).sum())
    p = mcnemar(gained, lost) if pass_fail else paired_t(Mean(diff.mean(), n, n, diff.std(ddof=1) / n**0.5))
    names = dict.fromkeys(("metric", "run_a", "run_b", "target_a", "target_b"), "")
    found = Comparison(
        **names, n=n, diff=diff.mean(), p_value=p, pass_fail=pass_fail, is_share=True, higher_is_better=True
    )
    return Evidence(found, found, found, found)


def alarm_rate(rows: int, drop: float, baselines: int = 50, nights: int = 20) -> float:
    """The share of nights with a failed gate, when the first metric loses `drop` on rows that always passed."""
    random, alarms = np.random.default_rng(rows), 0
    watches = [Watch(SIDE, SIDE, Watched(metric="metric"))] * METRICS
    for _ in range(baselines):
        kind = random.random((METRICS, rows))
        chances = np.where(kind < 0.65, 1, np.where(kind < 0.8, 0, random.random(kind.shape)))
        baseline = night(random, chances)
        chances[0, np.flatnonzero(chances[0] == 1)[: round(drop * rows)]] = 0
        for _ in range(nights):
            found = [evidence(now, baseline[at], at < PASS_FAIL) for at, now in enumerate(night(random, chances))]
            gates = regression_gates(watches, found, Regression.model_fields["alpha"].default)
            alarms += any(gate.status == "failed" for gate in gates)
    return alarms / (baselines * nights)


if __name__ == "__main__":
    print("rows  false alarms  5-point drop caught")
    for size in (200, 500, 1000, 2000):
        print(f"{size:4}  {alarm_rate(size, 0):12.1%}  {alarm_rate(size, 0.05):19.1%}")
