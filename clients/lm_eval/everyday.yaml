task: everyday
dataset_path: json
dataset_kwargs:
  data_files: {test: everyday.jsonl}
test_split: test
output_type: multiple_choice
doc_to_text: "Question: {{question}}\nAnswer:"
doc_to_choice: choices
doc_to_target: answer
num_fewshot: 0
description: "Answer each question about everyday things in a few words.\n\n"
metric_list:
  - {metric: acc, aggregation: mean, higher_is_better: true}
