# GPT against Claude, from the result files of their batch APIs.
#
# Send each row of the dataset as one request, with the row's id as its custom_id. Put the results in
# data/outputs/ under the names below, then: evalyard run data/suites/gpt-vs-claude.yaml
name: gpt-vs-claude
dataset: ../datasets/questions.parquet
evaluation:
  metrics:
    - {metric: contains, name: correct, ignore_case: true, whole_word: true}
    - token_f1
targets:
  - id: gpt
    type: static
    output_file: ../outputs/openai-batch*.jsonl  # the output file, and the error file if there is one
  - id: claude
    type: static
    output_file: ../outputs/anthropic-batch*.jsonl
