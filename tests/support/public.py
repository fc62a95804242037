"""Suites over the public data."""

GSM8K_MODELS = {
    "gpt": "gpt-4o-2024-08-06",
    "october": "claude-3-5-sonnet-20241022",
    "june": "claude-3-5-sonnet-20240620",
}


def gsm8k(shared, **targets):
    """Keys for `UserProject.suite`, with a target id for each model named."""
    return {
        "dataset": shared / "gsm8k/dataset.jsonl",
        "extract": {"regex": r'"answer"\s*:\s*"([^"]*)"'},
        "metrics": [{"metric": "numeric_match", "name": "accuracy", "pick": "first"}],
        "targets": [
            {"id": name, "output_file": str(shared / f"gsm8k/{GSM8K_MODELS[model]}.jsonl")}
            for name, model in targets.items()
        ],
    }
