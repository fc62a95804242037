"""Against a small real model behind `transformers serve`."""

from tests.support.app import REAL_MODEL


def test_a_prompt_target(project, model_url):
    questions = {
        "What is the capital of France?": "Paris",
        "What is the capital of Japan?": "Tokyo",
        "Tell a long story.": "zzz",
    }
    project.write("rows.jsonl", [{"input": question, "expected": answer} for question, answer in questions.items()])
    done = project.run(
        connectors={"local": {"provider": "openai", "base_url": model_url, "concurrency": 1, "timeout_ms": 200_000}},
        targets=[
            {"type": "prompt", "model": REAL_MODEL, "system_message": "Be brief.", "temperature": 0, "max_tokens": 16}
        ],
        metrics=["contains"],
    )
    assert done.code == 0
    assert project.column("scores", "value") == [1, 1, 0]
    assert project.column("outputs", "finish_reason") == ["stop", "stop", "length"]
    assert project.column("outputs", "output_tokens")[2] == 16
