"""What the jail costs, beside `local`, bubblewrap and Codex's sandbox. docs/performance.md has the method."""

from __future__ import annotations

import functools
import os
import shutil
import statistics
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path

from contenders import quietly
from mcp_calls import ask, mcp
from timing import heading, medians, row, spawn, timed

# Each becomes an overlay, as do Rust's two.
TOOL_FOLDERS = [
    ".cache/pip",
    ".cache/uv",
    ".cache/go-build",
    ".gradle",
    ".local/bin",
    ".local/lib",
    ".m2",
    ".npm",
    ".nvm",
    "go/pkg",
]
RUST_FOLDERS = {"CARGO_HOME": ".cargo", "RUSTUP_HOME": ".rustup"}
MANIFEST = """[package]
name = "trial"
edition = "2024"

[dependencies]
regex = "1"
serde_json = "1"
"""


def furnish(home: Path) -> Path:
    """Replaces this process's environment, and gives the project. Rust's two folders are the person's own."""
    rust = {name: os.environ.get(name, str(Path.home() / usual)) for name, usual in RUST_FOLDERS.items()}
    path = f"{Path(shutil.which('cargo') or '').parent}:/usr/local/bin:/usr/bin:/bin"
    os.environ.clear()
    os.environ.update(rust, HOME=str(home), PATH=path, LANG="C.UTF-8", CARGO_NET_OFFLINE="true")
    project = home / "code/trial"
    for folder in (*TOOL_FOLDERS, "code/trial/src"):
        (home / folder).mkdir(parents=True)
    (project / "Cargo.toml").write_text(MANIFEST)
    (project / "src/main.rs").write_text("fn main() {}\n")
    shutil.copy(Path(__file__).resolve().parent.parent / "Cargo.lock", project)
    os.chdir(project)
    quietly("git", "config", "--global", "user.name", "Ada")
    quietly("git", "init")
    return project


def commands(binary: str, peers: Path, project: Path) -> None:
    def ours(backend: str, *argv: str) -> list[str]:
        return [binary, "exec", "--backend", backend, *argv]

    script = ("bash", "-c", "true")
    bare = f"{peers}/bwrap --unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp"
    bubblewrap = [*bare.split(), "--bind", str(project), str(project)]
    tools = [Path.home() / folder for folder in TOOL_FOLDERS] + [os.environ[name] for name in RUST_FOLDERS]
    overlays = [word for path in map(str, tools) for word in ("--overlay-src", path, "--tmp-overlay", path)]
    codex = [f"{peers}/codex", "sandbox", "linux", "--full-auto"]
    contenders = {
        "`local`": ours("local", "-c", "true"),
        "`jail`": ours("jail", "-c", "true"),
        "`reduced_jail`": ours("reduced_jail", "-c", "true"),
        "bubblewrap, bare": [*bubblewrap, *script],
        "bubblewrap, with the same overlays": [*bubblewrap, *overlays, *script],
        "Codex, Landlock": [*codex, "--", *script],
        "Codex, bubblewrap": [*codex, "--enable", "use_linux_sandbox_bwrap", "--", *script],
    }
    work: dict[str, Callable[[], object]] = {
        name: functools.partial(spawn, argv, is_silent=True) for name, argv in contenders.items()
    }
    with mcp(binary, "jail") as server:
        call = {"name": "run_command", "arguments": {"command": "true"}}
        work["`jail`, through MCP"] = functools.partial(ask, server, "tools/call", call)
        medians(list(work.values()), 3)
        warm = dict(zip(work, medians(list(work.values()), 200, pause=0.01), strict=True))
    heading("Warm `bash -c true`", "ms", "÷ `jail`", "÷ `jail` through MCP")
    for name, seconds in warm.items():
        row(name, seconds * 1e3, seconds / warm["`jail`"], seconds / warm["`jail`, through MCP"])

    def cold(is_first: bool) -> float:
        if is_first:
            quietly(binary, "sandboxes", "prune", "--all")
        quietly(binary, "daemon", "stop")
        return timed(work["`jail`"])

    heading("From no daemon", "jail, ms", "Codex, Landlock, ms", "Codex, bubblewrap, ms")
    for name, is_first in (("A project's first run", True), ("A later one", False)):
        rounds = [
            (cold(is_first), timed(work["Codex, Landlock"]), timed(work["Codex, bubblewrap"]))
            for _ in range(15)
        ]
        row(name, *(statistics.median(times) * 1e3 for times in zip(*rounds, strict=True)))


def builds(binary: str, project: Path) -> None:
    library = Path(sysconfig.get_path("stdlib"))
    ignored = shutil.ignore_patterns("__pycache__", "site-packages", "test", "tests", "*.so", "config-*")
    shutil.copytree(library, project / "library", ignore=ignored)
    scripts = {
        "`cargo build` of regex and serde_json": "cargo clean -q && cargo build -q",
        "Python's `compileall` of its own library": "python3 -m compileall -q -f library",
    }
    heading("A build", "host, s", "jail, s", "jail ÷ host")
    for name, script in scripts.items():
        contenders = (["bash", "-c", script], [binary, "exec", "--backend", "jail", "-c", script])
        work: list[Callable[[], object]] = [functools.partial(spawn, argv) for argv in contenders]
        medians(work, 1)
        host, jail = medians(work, 9)
        row(name, host, jail, f"{jail / host:.3f}")


def main() -> None:
    binary, peers = (Path(path).resolve() for path in sys.argv[1:])
    with tempfile.TemporaryDirectory(prefix="hs", dir="/var/tmp", ignore_cleanup_errors=True) as home:
        project = furnish(Path(home))
        try:
            commands(str(binary), peers, project)
            builds(str(binary), project)
        finally:
            quietly(str(binary), "sandboxes", "prune", "--all")
            quietly(str(binary), "daemon", "stop")


if __name__ == "__main__":
    main()
