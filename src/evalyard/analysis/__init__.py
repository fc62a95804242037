"""From scores to figures, intervals, comparisons and verdicts."""
