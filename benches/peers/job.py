"""What the Python sides share: the job that run.py gives them, and its timing."""

import asyncio
import json
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

JOB: dict[str, Any] = json.loads(sys.argv[1])


async def timed(run: Callable[[], Awaitable[int]]) -> None:
    """Prints what the runs took. A run gives its tokens, and starts only while those so far are under the job's cap."""
    spent, slots = 0, asyncio.Semaphore(JOB["at_once"])

    async def one() -> bool:
        nonlocal spent
        async with slots:
            if spent >= JOB.get("cap", float("inf")):
                return False
            try:
                tokens = await run()
            except Exception as error:
                print(repr(error)[:300], file=sys.stderr)
                return False
            spent += tokens
            return True

    await asyncio.gather(*(one() for _ in range(JOB["warm_up"])))
    cpu, wall = time.process_time(), time.perf_counter()
    ok = sum(await asyncio.gather(*(one() for _ in range(JOB["runs"]))))
    print(json.dumps({"ok": ok, "cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}))
