"""What the two benchmarks here share: building the sides, the mock provider, and giving a side a job."""

import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]
HERE = Path(__file__).resolve().parent
TARGET = HERE / "target"
PYTHON = str(TARGET / "venv/bin/python")
SIDES = {
    "floor": [str(TARGET / "release/floor")],
    "Handoff": [str(TARGET / "release/ours")],
    "rig": [str(TARGET / "release/rig")],
    "Agents SDK": [PYTHON, str(HERE / "side_agents_sdk.py")],
    "LangGraph": [PYTHON, str(HERE / "side_langgraph.py")],
}


def chain(agents: int) -> list[list[int]]:
    return [[at + 1] for at in range(agents - 1)] + [[]]


def spread(values: list[float], digits: int = 0) -> str:
    middle = f"{statistics.median(values):,.{digits}f}"
    return middle if len(values) == 1 else f"{middle} ({min(values):,.{digits}f}–{max(values):,.{digits}f})"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def bill(url: str) -> Json:
    """What the mock has been sent since it was last asked."""
    with urllib.request.urlopen(f"{url}/bill") as response:
        return dict(json.load(response))


def requests_of(url: str, edges: list[list[int]], streamed: bool) -> list[Json]:
    """What Handoff sends in one run."""
    return list(work(url, "Handoff", edges, model="record", streamed=streamed)["recorded"])


def work(url: str, side: str, edges: list[list[int]], **settings: Any) -> Json:
    """One process's figures, with the provider's bill and the process's peak memory in KiB."""
    job: Json = {"url": f"{url}/v1", "edges": edges, "model": "work", "runs": 1, "at_once": 1, "warm_up": 0} | settings
    if side == "floor":
        job["requests"] = str(TARGET / "requests.json")
        Path(job["requests"]).write_text(json.dumps(requests_of(url, edges, job.get("streamed", False))))
    started = time.perf_counter()
    timer = ["/usr/bin/time", "-f", "%M"]
    ended = subprocess.run([*timer, *SIDES[side], json.dumps(job)], capture_output=True, text=True, check=True)
    result: Json = json.loads(ended.stdout) | bill(url)
    if job["model"].split()[0] in ("work", "hold") and result["ok"] != job["runs"]:
        sys.exit(f"{side} failed: {ended.stderr[:2000]}")
    timed_calls = result["calls"] * job["runs"] / (job["runs"] + job["warm_up"])
    return result | {
        "peak": int(ended.stderr.split()[-1]),
        "whole": time.perf_counter() - started,
        "timed_calls": timed_calls,
    }


@contextlib.contextmanager
def provider() -> Iterator[str]:
    """Builds and installs the sides, and gives the address of the mock for as long as it runs."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    os.environ.update(NO_PROXY="127.0.0.1", no_proxy="127.0.0.1", CARGO_TARGET_DIR=str(TARGET))
    subprocess.run(["cargo", "build", "--release", "--locked", "--quiet"], cwd=HERE, check=True)
    if not Path(PYTHON).exists():
        subprocess.run([sys.executable, "-m", "venv", TARGET / "venv"], check=True)
    install = ["install", "-q", "--disable-pip-version-check", "-r", str(HERE / "requirements.txt")]
    subprocess.run([PYTHON, "-m", "pip", *install], check=True)

    with subprocess.Popen(TARGET / "release/mock", stdout=subprocess.PIPE, text=True) as mock:
        assert mock.stdout
        try:
            url = mock.stdout.readline().strip()
            os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = url
            yield url
        finally:
            mock.kill()
