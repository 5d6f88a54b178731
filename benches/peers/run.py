"""Handoff beside its peers, on one mock provider: python3 benches/peers/run.py [SIDE…]

It builds the Rust sides and installs the Python ones under benches/peers/target, and prints Markdown.
"""

import statistics
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from harness import PYTHON, SIDES, chain, provider, row, spread, work

T = TypeVar("T")
CHOSEN = sys.argv[1:] or list(SIDES)


SHAPES = {"chain of 4": chain(4), "chain of 40": chain(40), "star of 10": [list(range(1, 11))] + [[]] * 10}


def is_python(side: str) -> bool:
    return SIDES[side][0] == PYTHON


def in_turn(measure: Callable[[str], T], rounds: Callable[[str], int]) -> dict[str, list[T]]:
    """Each side's samples. The sides take turns, so that a slow spell of the machine falls on all of them."""
    samples: dict[str, list[T]] = {side: [] for side in CHOSEN if rounds(side)}
    for done in range(max(map(rounds, CHOSEN))):
        for side in [side for side in samples if done < rounds(side)]:
            samples[side].append(measure(side))
    return samples


def beside_ours(figures: dict[str, list[float]], side: str) -> str:
    """The ratio of the medians, with Handoff's as the multiple of the floor's and a peer's as the multiple of Handoff's."""
    over, under = (side, "floor") if side == "Handoff" else (side, "Handoff")
    if side == "floor" or under not in figures:
        return ""
    return f"{statistics.median(figures[over]) / statistics.median(figures[under]):.{2 if side == 'Handoff' else 1}f} × {under}"


def speed(url: str) -> None:
    row("shape", "side", "µs of CPU a call", "which is", "runs a second", "cold start, ms")
    row(*["---"] * 6)
    for shape, edges in SHAPES.items():

        def measure(side: str) -> tuple[float, float, float]:
            calls = 320 if is_python(side) else 2000 if side == "rig" else 16_000
            runs = max(calls // (2 if "star" in shape else len(edges)), 16)
            warm = work(url, side, edges, runs=runs, at_once=16, warm_up=1)
            return 1e6 * warm["cpu"] / warm["timed_calls"], runs / warm["wall"], 1000 * work(url, side, edges)["whole"]

        samples = in_turn(measure, lambda side: 3 if is_python(side) else 15)
        cpu, rate, cold = ({side: [sample[at] for sample in own] for side, own in samples.items()} for at in range(3))
        for side in samples:
            row(shape, side, spread(cpu[side]), beside_ours(cpu, side), spread(rate[side], int(is_python(side))), spread(cold[side]))


def crowd(url: str, side: str, edges: list[list[int]], runs: int, **settings: Any) -> tuple[int, int]:
    """The peak KiB with so many runs at their last call at once, and how much of that is over one run's."""
    one, many = (work(url, side, edges, model=f"hold {count}", runs=count, at_once=count, **settings)["peak"] for count in (1, runs))
    return many, many - one


def memory(url: str) -> None:
    row("1,000 runs at once", "side", "peak MiB", "KiB a run", "which is")
    row(*["---"] * 5)
    for shape, edges in SHAPES.items():

        def rounds(side: str) -> int:
            # One sample of the long chain would take a Python side over ten minutes.
            return int(len(edges) < 40) if is_python(side) else 1 if side == "rig" and len(edges) == 40 else 5

        samples = in_turn(lambda side: crowd(url, side, edges, 1000), rounds)
        each = {side: [over / 999 for _, over in own] for side, own in samples.items()}
        for side, own in samples.items():
            row(shape, side, spread([peak / 1024 for peak, _ in own]), spread(each[side]), beside_ours(each, side))


def growth(url: str) -> None:
    row("Handoff, ten times the", "CPU", "memory", "bytes sent")
    row(*["---"] * 4)
    base = {"edges": chain(4), "runs": 300, "history": 0}
    for name, small, large in [("agents", {}, {"edges": chain(40)}), ("runs", {}, {"runs": 3000}), ("history", {"history": 20}, {"history": 200})]:
        jobs = (base | small, base | large)
        pairs = [[work(url, "Handoff", at_once=16, warm_up=16, **job) for job in jobs] for _ in range(9)]
        cpu = [statistics.median(sample["cpu"] for sample in samples) for samples in zip(*pairs)]
        held = [crowd(url, "Handoff", **job)[1] for job in jobs]
        sent = [work(url, "Handoff", at_once=16, **job)["bytes"] for job in jobs]
        row(name, *(f"{more / less:.1f}×" for less, more in (cpu, held, sent)))
    full, last = (work(url, "Handoff", chain(10), model="wordy", then=policy)["bytes"] // 4 for policy in ("full", "last"))
    print(f"\nA chain of 10 is billed {last:,} input tokens with `context: last`, and {full:,} with `full`: {last / full:.2f}.")


def behaviour(url: str) -> None:
    row("side", "50 runs on a cap of 10,000 tokens", "an endless handoff", "a cut stream")
    row(*["---"] * 4)
    for side in [side for side in CHOSEN if side != "floor"]:
        capped = work(url, side, [[]], model="dear", runs=50, at_once=50, cap=10_000)
        endless, cut = work(url, side, [[1], [0]], model="endless"), work(url, side, [[]], model="cut")
        # rig's agents own one another, so they form no cycle.
        laps = "cannot be built" if side == "rig" else f"{endless['calls']} calls"
        row(side, f"{capped['tokens']:,} spent, {capped['ok']} finished", laps, "passes for an answer" if cut["ok"] else "an error")


with provider() as address:
    for table in (speed, memory, growth, behaviour):
        table(address)
        print()
