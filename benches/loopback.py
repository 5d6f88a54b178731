"""What the benchmarks of the binary share: a mock provider, a small HTTP client, and processes."""

import asyncio
import contextlib
import json
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

SCRATCH = tempfile.TemporaryDirectory()
WORD = b'data: {"choices":[{"index":0,"delta":{"content":"Done."}}]}\n\n'
END = b'data: {"choices":[],"usage":{"prompt_tokens":20,"completion_tokens":2}}\n\ndata: [DONE]\n\n'
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: %d\r\n\r\n" % len(WORD + END)
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Provider:
    """Sends a word at once, and the end of its reply after `latency` and while `open` is set."""

    def __init__(self) -> None:
        self.latency = 0.0
        self.calls = 0
        self.port = 0
        self.open = asyncio.Event()
        self.open.set()

    async def start(self) -> None:
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self.server = await asyncio.start_server(self.serve, "127.0.0.1", 0, backlog=2048)
        self.port = self.server.sockets[0].getsockname()[1]

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                await read_message(reader)
                self.calls += 1
                writer.write(HEAD + WORD)
                await asyncio.sleep(self.latency)
                await self.open.wait()
                writer.write(END)

    async def has_had(self, calls: int) -> None:
        while self.calls < calls:
            await asyncio.sleep(0.01)


async def read_message(reader: asyncio.StreamReader) -> bytes:
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    length = head.split(b"content-length: ")[1].split(b"\r")[0]
    return head + await reader.readexactly(int(length))


def post(connection: Connection, path: str, value: object) -> None:
    body = json.dumps(value).encode()
    headers = f"host: localhost\r\ncontent-type: application/json\r\na2a-version: 1.0\r\ncontent-length: {len(body)}"
    connection[1].write(f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body)


def send(connection: Connection, stream: bool) -> None:
    messages = [{"role": "user", "content": "Hello."}]
    post(connection, "/v1/chat/completions", {"model": "team", "stream": stream, "messages": messages})


async def ask(port: int, times: int) -> list[float]:
    """The seconds that each of so many requests took, one after another."""
    connection = await asyncio.open_connection("127.0.0.1", port)
    taken = []
    for _ in range(times):
        started = time.perf_counter()
        send(connection, stream=False)
        assert b"Done." in await read_message(connection[0])
        taken.append(time.perf_counter() - started)
    connection[1].close()
    return taken


def write_team(provider: Provider, agents: int, **more: object) -> None:
    """Writes `team.json`, a chain of so many agents."""
    model = {"provider": "openai-chat", "model": "mock", "base_url": f"http://127.0.0.1:{provider.port}/v1"}
    chain = {f"a{at}": {"then": f"a{at + 1}"} for at in range(1, agents)}
    chain[f"a{agents}"] = {}
    Path(SCRATCH.name, "team.json").write_text(json.dumps({"models": {"default": model}, "agents": chain, **more}))


def new_database() -> str:
    """The URL of an empty database on the PostgreSQL of .ci/components."""
    server = os.environ["HANDOFF_TEST_POSTGRES_URL"]
    name = f"bench{time.time_ns()}"
    subprocess.run(["psql", server, "-qc", f"CREATE DATABASE {name}"], check=True)
    return f"{server}/{name}"


@contextlib.asynccontextmanager
async def running(binary: str, *arguments: str) -> AsyncIterator[tuple[asyncio.subprocess.Process, str]]:
    """The process, and the first line that it writes."""
    process = await asyncio.create_subprocess_exec(
        Path(binary).resolve(), *arguments, cwd=SCRATCH.name, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    assert process.stderr
    try:
        yield process, (await process.stderr.readline()).decode()
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def mebibytes(pid: int, field: str = "VmRSS") -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) // 1024
