# Two small open models on 200 short questions. Their outputs are saved, so this needs no key.
name: demo
dataset: ../datasets/questions.parquet
evaluation:
  metrics:
    - {metric: contains, name: correct, ignore_case: true, whole_word: true}
    - brief  # from metrics/brevity.py
targets:
  - id: smollm2
    type: static
    output_file: ../outputs/smollm2-135m-instruct.jsonl
  - id: flan-t5
    type: static
    output_file: ../outputs/flan-t5-base.jsonl
