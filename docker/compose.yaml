# A CPU server with its dashboard, all on loopback. With no GRIFFIN_MODEL it serves the demo.
#   docker compose -f docker/compose.yaml up
services:
  server:
    build: {context: .., dockerfile: docker/Dockerfile, target: cpu}
    image: griffin-serve:cpu
    environment: [GRIFFIN_MODEL, GRIFFIN_QUANTIZATION, GRIFFIN_API_KEY, HF_TOKEN]
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["cache:/home/griffin/.cache"]
    stop_grace_period: 40s # Longer than --drain-timeout.
    restart: on-failure

  prometheus:
    image: prom/prometheus:v2.53.0
    volumes: ["../server/prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:11.1.0
    environment: [GF_AUTH_ANONYMOUS_ENABLED=true]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../server/grafana/datasource.yml:/etc/grafana/provisioning/datasources/griffin.yml:ro
      - ../server/grafana/provider.yml:/etc/grafana/provisioning/dashboards/griffin.yml:ro
      - ../server/grafana/dashboard.json:/var/lib/grafana/dashboards/griffin.json:ro

volumes:
  cache:
