"""Rebuild the demo's dataset and both models' outputs. See data/README.md."""

import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

DATA = Path(__file__).resolve().parent.parent
PROMPT = "Answer the question in a few words.\n\n{input}"
MAX_NEW_TOKENS = 48
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": AutoModelForCausalLM,
    "google/flan-t5-base": AutoModelForSeq2SeqLM,
}


def build_dataset() -> pa.Table:
    with (DATA / "recipe" / "questions.csv").open(encoding="utf-8", newline="") as file:
        rows = [{**row, "expected": row["expected"].split("|")} for row in csv.DictReader(file)]
    table = pa.Table.from_pylist(rows)
    pq.write_table(table, DATA / "datasets" / "questions.parquet")
    return table


def answer_all(name: str, dataset: pa.Table) -> None:
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = MODELS[name].from_pretrained(name, dtype="float32")
    chat = not model.config.is_encoder_decoder
    path = DATA / "outputs" / f"{name.split('/')[1].lower()}.jsonl"
    with path.open("w", encoding="utf-8") as file:
        for row in dataset.to_pylist():
            prompt = PROMPT.format(input=row["input"])
            if chat:
                messages = [{"role": "user", "content": prompt}]
                prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
            encoded = tokenizer(prompt, return_tensors="pt")
            input_tokens = encoded["input_ids"].shape[1]
            tokens = model.generate(**encoded, max_new_tokens=MAX_NEW_TOKENS, do_sample=False)[0]
            # A chat model repeats the prompt; an encoder-decoder opens with one start token.
            reply = tokens[input_tokens if chat else 1 :]
            line = {
                "id": row["id"],
                "model": name,
                "response": tokenizer.decode(reply, skip_special_tokens=True),
                "finish_reason": "stop" if reply[-1] == tokenizer.eos_token_id else "length",
                "input_tokens": input_tokens,
                "output_tokens": len(reply),
            }
            file.write(json.dumps(line, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    questions = build_dataset()
    for model_name in MODELS:
        answer_all(model_name, questions)
