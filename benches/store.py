"""The store under load, against a mock provider on loopback. PostgreSQL is that of .ci/components.

python3 benches/store.py pool BINARY...                  the rate of four processes on one pool, for each binary in turn
python3 benches/store.py upkeep BINARY sqlite|postgres   an idle server's CPU, and requests beside a prune
"""

import asyncio
import datetime
import statistics
import subprocess
import sys
import time
from pathlib import Path

from loopback import SCRATCH, Provider, ask, new_database, post, read_message, running, write_team

PROCESSES = 4
RUNS_AT_ONCE = 256
CALLS_A_RUN = 10
ROUNDS = 5
IDLE_SECONDS = 30


async def succeed(binary: str, *arguments: str) -> str:
    process = await asyncio.create_subprocess_exec(
        Path(binary).resolve(), *arguments, cwd=SCRATCH.name, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    printed, said = await process.communicate()
    assert process.returncode == 0, said[-2000:]
    return printed.decode().strip()


async def pool_rate(provider: Provider, binary: str) -> float:
    """Calls a second, from the start of the processes to their end."""
    store = ("--store", new_database())
    await succeed(binary, "runs", *store)
    batch = ("batch", "team.json", "inputs.jsonl", "--concurrency", str(RUNS_AT_ONCE // PROCESSES), *store)

    calls_before = provider.calls
    started = time.perf_counter()
    await asyncio.gather(*(succeed(binary, *batch, "--run-id", f"batch{number}") for number in range(PROCESSES)))
    return (provider.calls - calls_before) / (time.perf_counter() - started)


async def pool(provider: Provider, binaries: list[str]) -> None:
    write_team(provider, CALLS_A_RUN, pools={"team": {"calls": 10**9}}, limits={"pool": "team"})
    Path(SCRATCH.name, "inputs.jsonl").write_text('"Hello."\n' * (2 * RUNS_AT_ONCE // PROCESSES))

    rates: dict[str, list[float]] = {binary: [] for binary in binaries}
    for _ in range(ROUNDS):
        for binary in binaries:
            rates[binary].append(await pool_rate(provider, binary))
    for binary, found in rates.items():
        print(f"{binary}: {statistics.median(found):.0f} calls a second ({min(found):.0f}–{max(found):.0f})")


async def send_tasks(port: int, numbers: range) -> None:
    connection = await asyncio.open_connection("127.0.0.1", port)
    for number in numbers:
        message = {"messageId": f"m{number}", "role": "ROLE_USER", "parts": [{"text": "Hello."}]}
        post(connection, "/", {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}})
        assert b"Done." in await read_message(connection[0])
    connection[1].close()


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


async def idle_share(pid: int) -> float:
    """The share of a core that a process takes, once its spare threads have ended."""
    await asyncio.sleep(12)
    before = cpu_seconds(pid)
    await asyncio.sleep(IDLE_SECONDS)
    return (cpu_seconds(pid) - before) / IDLE_SECONDS


async def requests_during(port: int, work: asyncio.Task[object]) -> str:
    taken = []
    while not work.done():
        taken += await ask(port, 1)
        await asyncio.sleep(0.01)
    await work
    median, slowest = 1000 * statistics.median(taken), 1000 * max(taken)
    return f"{len(taken)} requests, {median:.1f} ms at the median and {slowest:.0f} ms at worst"


async def upkeep(provider: Provider, binary: str, database: str) -> None:
    write_team(provider, 1)
    store = ("--store", new_database() if database == "postgres" else "runs.db")
    async with running(binary, "serve", "team.json", "--listen", "0", *store) as (server, said):
        port = int(said.rsplit(":")[-1])
        for stored, wanted in ((0, 10_000), (10_000, 100_000)):
            await asyncio.gather(*(send_tasks(port, range(stored + first, wanted, 50)) for first in range(50)))
            print(f"idle with {wanted:,} tasks: {await idle_share(server.pid):.2%} of a core", flush=True)
        now = datetime.datetime.now(datetime.UTC).isoformat()

        quiet = asyncio.create_task(asyncio.sleep(IDLE_SECONDS))
        print(f"with no prune: {await requests_during(port, quiet)}", flush=True)

        started = time.perf_counter()
        prune = asyncio.create_task(succeed(binary, "runs", "prune", "--before", now, *store))
        beside = await requests_during(port, prune)
        print(f"{prune.result()} in {time.perf_counter() - started:.0f} s, and beside that: {beside}")


async def main() -> None:
    provider = Provider()
    await provider.start()
    match sys.argv[1:]:
        case ["pool", *binaries]:
            await pool(provider, binaries)
        case ["upkeep", binary, "sqlite" | "postgres" as database]:
            await upkeep(provider, binary, database)
        case _:
            sys.exit(__doc__)


asyncio.run(main())
