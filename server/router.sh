#!/usr/bin/env sh
# vllm-router in front of replicas. Requests with the same X-Session-ID header go to the same one.
#
#   pip install vllm-router
#   server/router.sh --worker-urls http://replica-1:8000 http://replica-2:8000
#
# The router's own intervals are 30 and 60 s, which would keep a dead replica for minutes.
HF_HUB_OFFLINE=1 exec vllm-router \
  --policy consistent_hash \
  --worker-startup-check-interval 1 \
  --health-check-interval-secs 2 \
  --health-failure-threshold 2 \
  --cb-failure-threshold 2 \
  "$@"
