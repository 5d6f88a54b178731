"""The server and the cluster, against a mock provider on loopback: python3 benches/service.py HANDOFF_BINARY serve|cluster

`cluster` needs a binary with that feature, and the servers of .ci/components.
"""

import asyncio
import contextlib
import os
import statistics
import sys
import time
from pathlib import Path

from loopback import SCRATCH, Provider, ask, mebibytes, new_database, post, read_message, running, send, write_team

BINARY = sys.argv[1]


async def serve(provider: Provider) -> None:
    write_team(provider, 1)
    start = ("serve", "team.json", "--listen", "0", "--store", "runs.db")
    async with running(BINARY, *start) as (server, said):
        provider.open.clear()
        streams = [await asyncio.open_connection("127.0.0.1", int(said.rsplit(":")[-1])) for _ in range(1000)]
        for connection in streams:
            send(connection, True)
        await asyncio.gather(*(reader.readuntil(b"Done.") for reader, _ in streams))
        print(f"1,000 open streams: {mebibytes(server.pid)} MiB resident", flush=True)
        provider.open.set()
        await asyncio.gather(*(reader.readuntil(b"[DONE]") for reader, _ in streams))
    async with running(BINARY, *start) as (server, said):
        port = int(said.rsplit(":")[-1])
        direct, through = [statistics.median(await ask(at, 1000)) for at in (provider.port, port)]
        print(f"added at the median: {1000 * (through - direct):.2f} ms", flush=True)
        started, sizes = time.perf_counter(), []
        for _ in range(10):
            await asyncio.gather(*(ask(port, 500) for _ in range(20)))
            sizes.append(mebibytes(server.pid))
        print(f"MiB after each 10,000 requests: {sizes}, at {100_000 / (time.perf_counter() - started):.0f} a second")
    bodies = {"one text": [{"role": "user", "content": "word " * 1_600_000}], "small messages": [{"role": "user", "content": "a"}] * 230_000}
    for shape, messages in bodies.items():
        async with running(BINARY, *start) as (server, said):
            connection = await asyncio.open_connection("127.0.0.1", int(said.rsplit(":")[-1]))
            post(connection, "/v1/chat/completions", {"model": "team", "messages": messages})
            status = (await read_message(connection[0])).split()[1].decode()
            print(f"8 MB of {shape}: status {status}, and a peak of {mebibytes(server.pid, 'VmHWM')} MiB")


async def cluster(provider: Provider) -> None:
    name = f"bench{time.time_ns()}"
    os.environ.update(HANDOFF_STORE=new_database(), TEMPORAL_ADDRESS=os.environ["HANDOFF_TEST_TEMPORAL"])
    write_team(provider, 4)
    provider.latency, worker = 0.2, ("worker", "team.json", "--concurrency", "4")

    async def batch(runs: int) -> None:
        Path(SCRATCH.name, "inputs.jsonl").write_text('"Hello."\n' * runs)
        async with running(BINARY, "batch", "team.json", "inputs.jsonl", "--cluster", "--concurrency", "30", "--run-id", f"{time.time_ns()}") as (process, _):
            assert await process.wait() == 0

    for workers in (1, 3):
        os.environ["TEMPORAL_TASK_QUEUE"] = f"{name}-{workers}"
        async with contextlib.AsyncExitStack() as stack:
            for _ in range(workers):
                await stack.enter_async_context(running(BINARY, *worker))
            started = time.perf_counter()
            await batch(80 * workers)
            print(f"{workers} of 4 slots each: {80 * workers / (time.perf_counter() - started):.1f} runs a second", flush=True)
    os.environ["TEMPORAL_TASK_QUEUE"] = f"{name}-killed"
    async with running(BINARY, *worker) as (doomed, _):
        before, submitted = provider.calls, asyncio.create_task(batch(1))
        await provider.has_had(before + 2)
        doomed.kill()
        started = time.perf_counter()
        async with running(BINARY, *worker):
            await provider.has_had(before + 3)
            print(f"a killed worker's run goes on after {time.perf_counter() - started:.1f} s")
            await submitted


async def main() -> None:
    provider = Provider()
    await provider.start()
    await {"serve": serve, "cluster": cluster}[sys.argv[2]](provider)


asyncio.run(main())
