"""Handoff beside its peers, on one mock provider: python3 benches/peers/run.py [SIDE…]

It builds the Rust sides and installs the Python ones under benches/peers/target, and prints Markdown.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
import urllib.request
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
CHOSEN = sys.argv[1:] or list(SIDES)


def chain(agents: int) -> list[list[int]]:
    return [[at + 1] for at in range(agents - 1)] + [[]]


SHAPES = {"chain of 4": chain(4), "chain of 40": chain(40), "star of 10": [list(range(1, 11))] + [[]] * 10}


def spread(values: list[float], digits: int = 0) -> str:
    middle = f"{statistics.median(values):,.{digits}f}"
    return middle if len(values) == 1 else f"{middle} ({min(values):,.{digits}f}–{max(values):,.{digits}f})"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def work(url: str, side: str, edges: list[list[int]], **settings: Any) -> Json:
    """One process's figures, with the provider's bill and the process's peak memory in KiB."""
    job = {"url": f"{url}/v1", "edges": edges, "model": "work", "runs": 1, "at_once": 1, "warm_up": 0} | settings
    if side == "floor":
        job["requests"] = str(TARGET / "requests.json")
        Path(job["requests"]).write_text(json.dumps(work(url, "Handoff", edges, model="record")["recorded"]))
    started = time.perf_counter()
    timer = ["/usr/bin/time", "-f", "%M"]
    ended = subprocess.run([*timer, *SIDES[side], json.dumps(job)], capture_output=True, text=True, check=True)
    result = json.loads(ended.stdout) | json.load(urllib.request.urlopen(f"{url}/bill"))
    if job["model"].split()[0] in ("work", "hold") and result["ok"] != job["runs"]:
        sys.exit(f"{side} failed: {ended.stderr[:2000]}")
    timed_calls = result["calls"] * job["runs"] / (job["runs"] + job["warm_up"])
    return result | {"peak": int(ended.stderr.split()[-1]), "whole": time.perf_counter() - started, "timed_calls": timed_calls}


def speed(url: str) -> None:
    row("shape", "side", "µs of CPU a call", "runs a second", "cold start, ms")
    row(*["---"] * 5)
    for shape, edges in SHAPES.items():
        calls = 2 if "star" in shape else len(edges)
        for side in CHOSEN:
            is_python = SIDES[side][0] == PYTHON
            runs = max((160 if is_python else 4000) // calls, 4)
            samples = [work(url, side, edges, runs=runs, at_once=16, warm_up=1) for _ in range(3 if is_python else 5)]
            cold = [1000 * work(url, side, edges)["whole"] for _ in range(1 if is_python else 5)]
            cpu = [1e6 * sample["cpu"] / sample["timed_calls"] for sample in samples]
            row(shape, side, spread(cpu), spread([runs / sample["wall"] for sample in samples], 1), spread(cold))


def crowd(url: str, side: str, edges: list[list[int]], runs: int, **settings: Any) -> tuple[int, int]:
    """The peak KiB with so many runs at their last call at once, and how much of that is over one run's."""
    one, many = (work(url, side, edges, model=f"hold {count}", runs=count, at_once=count, **settings)["peak"] for count in (1, runs))
    return many, many - one


def memory(url: str) -> None:
    row("1,000 runs at once", "side", "peak MiB", "KiB a run")
    row(*["---"] * 4)
    for shape, edges in SHAPES.items():
        for side in CHOSEN:
            is_python = SIDES[side][0] == PYTHON
            # The other shapes would take these sides many minutes.
            if shape == "chain of 4" or not is_python:
                samples = [crowd(url, side, edges, 1000) for _ in range(1 if is_python or len(edges) > 20 else 3)]
                row(shape, side, spread([peak / 1024 for peak, _ in samples]), spread([over / 999 for _, over in samples]))


def growth(url: str) -> None:
    row("Handoff, ten times the", "CPU", "memory", "bytes sent")
    row(*["---"] * 4)
    base = {"edges": chain(4), "runs": 200, "history": 0}
    for name, small, large in [("agents", {}, {"edges": chain(40)}), ("runs", {}, {"runs": 2000}), ("history", {"history": 20}, {"history": 200})]:
        figures = []
        for job in (base | small, base | large):
            samples = [work(url, "Handoff", at_once=16, **job) for _ in range(5)]
            figures.append([statistics.median(sample["cpu"] for sample in samples), crowd(url, "Handoff", **job)[1], samples[0]["bytes"]])
        row(name, *(f"{more / less:.1f}×" for less, more in zip(*figures)))
    full, last = (work(url, "Handoff", chain(10), model="wordy", then=policy)["bytes"] for policy in ("full", "last"))
    print(f"\nA chain of 10 sends {last:,} bytes with `context: last`, and {full:,} with `full`.")


def behaviour(url: str) -> None:
    row("side", "50 runs on a cap of 10,000 tokens", "an endless handoff", "a cut stream")
    row(*["---"] * 4)
    for side in [side for side in CHOSEN if side != "floor"]:
        capped = work(url, side, [[]], model="dear", runs=50, at_once=50, cap=10_000)
        endless, cut = work(url, side, [[1], [0]], model="endless"), work(url, side, [[]], model="cut")
        row(side, f"{capped['tokens']:,} spent, {capped['ok']} finished", f"{endless['calls']} calls", "passes for an answer" if cut["ok"] else "an error")


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    os.environ.update(NO_PROXY="127.0.0.1", no_proxy="127.0.0.1", CARGO_TARGET_DIR=str(TARGET))
    subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=HERE, check=True)
    if not Path(PYTHON).exists():
        subprocess.run([sys.executable, "-m", "venv", TARGET / "venv"], check=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "-q", "--disable-pip-version-check", "-r", HERE / "requirements.txt"], check=True)
    with subprocess.Popen(TARGET / "release/mock", stdout=subprocess.PIPE, text=True) as mock:
        try:
            url = mock.stdout.readline().strip()
            for table in (speed, memory, growth, behaviour):
                table(url)
                print()
        finally:
            mock.kill()


main()
