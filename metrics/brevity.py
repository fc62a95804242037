"""The project's own metrics. Any function here under @evalyard.metric can be named in a suite."""

import evalyard


@evalyard.metric
def brief(output: str, max_words: int = 5) -> bool:
    """The output is an answer of a few words, neither empty nor a speech."""
    return 1 <= len(output.split()) <= max_words
