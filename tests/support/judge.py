"""A judge on a local server."""

import json
import re

from tests.support.app import completion


def judge_keys(app, **judge):
    return {
        "connectors": {"c": {"provider": "openai", "base_url": app.url, "retry_delay": 0}},
        "judge": {"model": "m"} | judge,
    }


def prompt_of(seen):
    return seen.json["messages"][-1]["content"]


def fenced(seen):
    """The texts that the prompt sets apart as data."""
    return [text for _, text in re.findall(r"<data-(\w+)>\n(.*?)\n</data-\1>", prompt_of(seen), re.DOTALL)]


def verdict(**members):
    return completion(json.dumps({"reason": "because"} | members))


def keyword_judge(seen):
    """Approves where the data says GOOD, in whichever form it is asked for. It also serves embeddings."""
    if seen.path.endswith("/embeddings"):
        return {
            "data": [
                {"index": at, "embedding": [1, 0] if "GOOD" in text else [0, 1]}
                for at, text in enumerate(seen.json["input"])
            ]
        }
    good = any("GOOD" in text for text in fenced(seen))
    form = seen.json["response_format"]["json_schema"]["schema"]["properties"]
    if "choice" in form:
        return verdict(choice="A" if "GOOD" in fenced(seen)[-2] or "BAD" in fenced(seen)[-1] else "B")
    return verdict(items=[{"item": "it", "holds": good}]) if "items" in form else verdict(score=int(good))
