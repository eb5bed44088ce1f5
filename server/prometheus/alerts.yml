groups:
  - name: griffin-serve
    rules:
      - alert: GriffinReplicaDown
        expr: up{job="griffin-serve"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: GriffinStalled
        expr: >-
          griffin_num_requests_running > 0 and rate(griffin_generation_tokens_total[5m]) == 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} holds requests and generates nothing."}
      - alert: GriffinRequestsFail
        expr: increase(griffin_request_failure_total[5m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} could not finish some requests."}
      - alert: GriffinQueueFull
        expr: rate(griffin_request_rejected_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is answering 429. Add replicas."}
      - alert: GriffinSlowFirstToken
        expr: >-
          histogram_quantile(0.9, sum by (le, model_name)
            (rate(griffin_time_to_first_token_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "One request in ten waits over 5 s for its first token."}
