#!/usr/bin/env sh
curl --silent --show-error --no-buffer "${GRIFFIN_URL:-http://127.0.0.1:8000}/v1/chat/completions" \
  --header "authorization: Bearer ${GRIFFIN_API_KEY:-unused}" \
  --data '{"messages": [{"role": "user", "content": "What does river mean?"}], "temperature": 0}'
