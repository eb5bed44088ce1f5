#!/usr/bin/env sh
# Scores a small local task. The server tokenises, so lm-eval needs no copy of the model.
# Arguments after MODEL go to lm-eval.
model=${1:?give the name of the served model}
shift
cd "$(dirname "$0")/lm_eval" || exit
url=${GRIFFIN_URL:-http://127.0.0.1:8000}/v1/completions
OPENAI_API_KEY=${GRIFFIN_API_KEY:-unused} exec lm-eval --model local-completions \
  --model_args "model=$model,base_url=$url,tokenizer_backend=remote${GRIFFIN_API_KEY:+,auth_token=$GRIFFIN_API_KEY}" \
  --include_path . --tasks everyday --batch_size 8 "$@"
