"""Handoff as it is deployed, beside curl, a floor and its peers: python3 benches/peers/deployed.py [EARLIER]

EARLIER is a copy of target/release/ours from another commit, which then takes its turns too. It prints Markdown.
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness import SIDES, TARGET, Json, bill, chain, provider, requests_of, row, spread, work

AT_ONCE = 16
AGENTS = 4
ROUNDS = 5
OURS = ["Handoff"]
if len(sys.argv) > 1:
    SIDES["earlier"] = [str(Path(sys.argv[1]).resolve())]
    OURS.append("earlier")


def in_turn(sides: list[str], measure: Callable[[str], float], rounds: int = ROUNDS) -> dict[str, list[float]]:
    """The sides take turns, so that a slow spell of the machine falls on all of them."""
    samples: dict[str, list[float]] = {side: [] for side in sides}
    for _ in range(rounds):
        for side in sides:
            samples[side].append(measure(side))
    return samples


def table(title: str, samples: dict[str, list[float]], bases: list[str]) -> None:
    row("side", title, *(f"times {base}'s" for base in bases))
    row(*["---"] * (2 + len(bases)))
    for side, own in samples.items():
        ratios = [statistics.median(own) / statistics.median(samples[base]) for base in bases]
        row(side, spread(own), *(f"{ratio:.2f}" for ratio in ratios))
    print()


def stored(url: str, side: str, agents: int, **settings: object) -> Json:
    """One process's figures on a new store, with the bytes that it leaves."""
    with tempfile.TemporaryDirectory(dir=TARGET) as folder:
        result = work(url, side, chain(agents), store=f"{folder}/runs.db", threads=True, **settings)
        return result | {"stored": sum(file.stat().st_size for file in Path(folder).iterdir())}


def curl_microseconds(url: str, runs: int) -> float:
    """It sends the requests of so many runs, as many at once, and throws the replies away."""
    options = f'url = "{url}/v1/chat/completions"\nheader = "content-type: application/json"\nfail\n'
    bodies = [json.dumps(request | {"model": "work"}) for request in requests_of(url, chain(AGENTS), True)]
    transfers = [f"{options}data = {json.dumps(body)}\n" for body in bodies]
    command = ["curl", "--silent", "--parallel", "--parallel-immediate", "--parallel-max", str(AT_ONCE), "-K", "-"]

    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    script = "next\n".join(transfers * runs)
    subprocess.run(command, input=script, text=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert bill(url)["calls"] == AGENTS * runs
    return 1e6 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / (AGENTS * runs)


def deployed(url: str) -> None:
    def measure(side: str) -> float:
        if side == "curl":
            return curl_microseconds(url, 320)
        is_traced = side not in ("floor", "rig")
        runs = 48 if side in ("Agents SDK", "LangGraph") else 160 if side == "rig" else 320
        result = stored(url, side, AGENTS, streamed=True, traced=is_traced, runs=runs, at_once=AT_ONCE, warm_up=1)
        assert bool(result["traced"]) == is_traced, side
        return float(1e6 * result["cpu"] / result["timed_calls"])

    samples = in_turn(["curl", "floor", *OURS, "rig", "Agents SDK", "LangGraph"], measure)
    table("µs of CPU a call, as deployed", samples, ["curl", "Handoff"])


def unstored(url: str) -> None:
    def measure(side: str) -> float:
        result = work(url, side, chain(AGENTS), runs=4000, at_once=AT_ONCE, warm_up=1)
        return float(1e6 * result["cpu"] / result["timed_calls"])

    table("µs of CPU a call, with no store", in_turn(["floor", *OURS], measure, 15), ["floor"])


def journal(url: str) -> None:
    def rate(side: str) -> float:
        result = stored(url, side, AGENTS, runs=2000, at_once=64)
        return float(result["calls"] / result["wall"])

    def size(side: str) -> float:
        return float(stored(url, side, 40, runs=100, at_once=AT_ONCE)["stored"] / 4000)

    table("journaled calls a second", in_turn(OURS, rate), OURS[1:])
    table("stored bytes a hop", in_turn(OURS, size, 1), OURS[1:])


def long_chains(_: str) -> None:
    def seconds(agents: int) -> dict[str, float]:
        with tempfile.TemporaryDirectory(dir=TARGET) as folder:
            job = json.dumps({"agents": agents, "store": f"{folder}/runs.db"})
            return dict(json.loads(subprocess.check_output([TARGET / "release/chains", job])))

    pairs = [(seconds(1000), seconds(10_000)) for _ in range(ROUNDS)]
    row("ms of CPU for one chain", "of 1,000", "of 10,000", "which is")
    row(*["---"] * 4)
    for way in pairs[0][0]:
        short, long = ([1000 * sample[way] for sample in samples] for samples in zip(*pairs))
        row(way, spread(short), spread(long), f"{statistics.median(long) / statistics.median(short):.1f} times")


with provider() as address:
    for measurement in (deployed, unstored, journal, long_chains):
        measurement(address)
