"""The files in server/ and docker/, with the real router and the real Prometheus."""

import json
import math
import re
from contextlib import suppress
from pathlib import Path

import httpx
import yaml

from griffin_serve.bench.server_process import serve
from tests.support.helpers import metric, post, wait_until

ROOT = Path(__file__).parents[2]
SERVER = ROOT / "server"
WORDS = ["river", "violin", "forest", "bridge", "garden"]
# Nothing else is in this network namespace, so fixed ports are free.
ROUTER, PROMETHEUS = "http://127.0.0.1:30000", "http://127.0.0.1:9090"


def is_up(url):
    with suppress(httpx.TransportError):
        return httpx.get(url).is_success


def test_conversations_stay_on_their_replica_and_survive_its_death(outside, record_property):
    chats = {f"chat-{number}": [] for number in range(16)}

    def next_turn(client, name, word):
        messages = [*chats[name], {"role": "user", "content": f"What does {word} mean?"}]
        # The salt stops one conversation from hitting another's snapshots.
        body = {"model": "griffin-demo", "messages": messages, "temperature": 0, "cache_salt": name}
        reply = client.post("/v1/chat/completions", json=body, headers={"x-session-id": name})
        assert reply.status_code == 200, reply.text
        return [*messages, reply.json()["choices"][0]["message"]], reply.json()["usage"]

    flags = ["--max-num-seqs", "1", "--max-num-batched-tokens", "64", "--dtype", "float32"]
    with (
        serve(*flags) as first,
        serve(*flags) as second,
        outside.running(SERVER / "router.sh", "--worker-urls", first.url, second.url),
        httpx.Client(base_url=ROUTER, timeout=60) as client,
    ):
        wait_until(lambda: is_up(f"{ROUTER}/health"))
        hits, earlier = [], {}
        for word in WORDS[:-1]:
            for name in chats:
                chats[name], usage = next_turn(client, name, word)
                if name in earlier:
                    hits.append(
                        usage["prompt_tokens_details"]["cached_tokens"] >= earlier[name] - 1
                    )
                earlier[name] = usage["prompt_tokens"]
        record_property("hit_rate", sum(hits) / len(hits))
        assert sum(hits) >= 0.95 * len(hits)
        assert all(
            metric(httpx.Client(base_url=one.url), "request_success_total")
            for one in (first, second)
        )

        expected = [next_turn(client, name, WORDS[-1])[0] for name in chats]
        first.process.kill()
        assert [next_turn(client, name, WORDS[-1])[0] for name in chats] == expected


def test_prometheus_scrapes_and_every_dashboard_query_has_data(outside, demo, tmp_path):
    outside.run("promtool", "check", "config", SERVER / "prometheus/prometheus.yml")
    config = yaml.safe_load((SERVER / "prometheus/prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "250ms"
    config["rule_files"] = [str(SERVER / "prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [demo.url.removeprefix("http://")]
    (tmp_path / "config.yml").write_text(yaml.safe_dump(config))
    panels = json.loads((SERVER / "grafana/dashboard.json").read_text())["panels"]
    queries = [
        t["expr"].replace("$__rate_interval", "1m") for panel in panels for t in panel["targets"]
    ]
    for path in (SERVER / "prometheus/alerts.yml", SERVER / "kubernetes/replicas.yaml"):
        queries += re.findall(r"griffin_\w+", path.read_text())

    def has_data(query):
        post(client, prompt="The word", max_tokens=3, ignore_eos=True)
        series = httpx.get(f"{PROMETHEUS}/api/v1/query", params={"query": query}).json()["data"][
            "result"
        ]
        return series and all(math.isfinite(float(one["value"][1])) for one in series)

    flags = [f"--config.file={tmp_path}/config.yml", f"--storage.tsdb.path={tmp_path}/data"]
    with (
        outside.running("prometheus", *flags, "--web.listen-address=127.0.0.1:9090"),
        httpx.Client(base_url=demo.url, headers={"authorization": "Bearer sesame"}) as client,
    ):
        wait_until(lambda: is_up(f"{PROMETHEUS}/-/ready"))
        for query in queries:
            wait_until(lambda query=query: has_data(query))


def test_the_manifests_and_the_compose_file_are_valid(outside):
    printed = outside.run(
        "kubernetes-validate", "--strict", *(SERVER / "kubernetes").glob("*.yaml")
    )
    assert printed.count("passed for resource") == 8
    services = yaml.safe_load(
        outside.run("docker-compose", "-f", ROOT / "docker/compose.yaml", "config")
    )["services"]
    sources = [
        volume.split(":")[0] for service in services.values() for volume in service["volumes"]
    ]
    assert all(Path(source).exists() for source in sources if source != "cache")


def test_each_image_drops_root_and_copies_what_exists():
    text = (ROOT / "docker/Dockerfile").read_text()
    stages = dict(re.findall(r"^FROM \S+ AS (\w+)\n(.*?)(?=^FROM|\Z)", text, re.M | re.S))
    assert all("\nUSER 10001\n" in stages[name] for name in ("cpu", "tpu", "cuda", "router"))
    for sources in re.findall(r"^COPY (?!--from)(.+) \S+$", text, re.M):
        assert all((ROOT / source).exists() for source in sources.split())
