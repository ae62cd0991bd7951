"""A bare MCP client."""

from __future__ import annotations

import contextlib
import json
import subprocess
from collections.abc import Iterator


@contextlib.contextmanager
def mcp(binary: str, backend: str) -> Iterator[subprocess.Popen[bytes]]:
    argv = [binary, "mcp", "--backend", backend]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=1 << 16) as server:
        client = {"name": "bench", "version": "1"}
        ask(server, "initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
        yield server


def ask(server: subprocess.Popen[bytes], method: str, params: object) -> None:
    assert server.stdin and server.stdout
    server.stdin.write(
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"
    )
    server.stdin.flush()
    if (reply := json.loads(server.stdout.readline())).get("result", {"isError": True}).get("isError"):
        raise RuntimeError(f"{method} failed: {reply}")
