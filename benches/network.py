"""What passing through the daemon costs a connection. docs/performance.md has the method."""

from __future__ import annotations

import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from contenders import quietly
from timing import heading, medians, row, spawn

PROJECT = Path(__file__).resolve().parent.parent
STANDINS = PROJECT / "tests/standins"
CONFIG = """approvals: {mode: off}
terminal: {container_cpu: 0}
hermes_sandbox: {network: ask, allow_hosts: [api.test]}
"""
# From the look-up of the name to the server's first byte.
CONNECTING = """import socket, statistics, time
def once():
    time.sleep(0.002)
    began = time.perf_counter()
    with socket.create_connection(('api.test', 22)) as connection:
        connection.recv(1)
        return time.perf_counter() - began
print(statistics.median(once() for _ in range(300)))"""
DOWNLOADING = """import sys, time, urllib.request
answer, piece = urllib.request.urlopen(sys.argv[1]), bytearray(1 << 20)
began = time.perf_counter()
print(sum(iter(lambda: answer.readinto(piece), 0)) / 1e6 / (time.perf_counter() - began))"""
PACKAGES = "flask requests sqlalchemy rich pytest"


def places(binary: str, backends: list[str]) -> dict[str, list[str]]:
    return {"host": []} | {name: [binary, "exec", "--backend", name] for name in backends}


def figures(starts: dict[str, list[str]], *argv: str) -> list[float]:
    """The median of what a Python program prints in each place, by turns."""
    rounds = [[float(quietly(*start, "python3", "-c", *argv)) for start in starts.values()] for _ in range(7)]
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def connections(binary: str, home: Path) -> None:
    """This process has a network and mounts of its own."""
    key, certificate = home / "server.key", home / "server.pem"
    names = ["-subj", "/CN=api.test", "-addext", "subjectAltName=DNS:api.test"]
    quietly(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        *names,
        f"-keyout={key}",
        f"-out={certificate}",
    )
    os.environ.update(SSL_CERT_FILE=str(certificate), TERMINAL_DOCKER_IMAGE="rig-python")
    servers = ["unshare", "--net", "python3", str(STANDINS / "internet.py"), str(home)]
    with subprocess.Popen(servers, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as world:
        assert world.stdout and world.stdout.readline()
        quietly(str(STANDINS / "internet.sh"), str(home), str(world.pid))
        starts = places(binary, ["jail", "docker"])
        host, *others = figures(starts, CONNECTING)
        heading("A connection by name", "host, ms", "`jail` adds, ms", "`docker` adds, ms")
        row("To its first byte", host * 1e3, *((other - host) * 1e3 for other in others))

        heading("A download", "host, MB/s", "`jail` ÷ host", "`docker` ÷ host")
        for link, rate, megabytes in (("No limit", "", 2000), ("2.5 Gbit/s", "2500mbit", 400)):
            if rate:
                limit = f"tc qdisc add dev wan root tbf rate {rate} burst 2mb latency 20ms"
                quietly("nsenter", f"--target={world.pid}", "--net", *limit.split())
            for scheme in ("https", "http"):
                host, *others = figures(starts, DOWNLOADING, f"{scheme}://api.test/megabytes/{megabytes}")
                row(f"{link}, {scheme.upper()}", round(host), *(other / host for other in others))


def installs(binary: str, _: Path) -> None:
    """From the registries that this machine's tools use, with empty caches."""
    Path("src").mkdir()
    Path("src/main.rs").touch()
    dependencies = (PROJECT / "Cargo.toml").read_text().split("[dependencies]")[1].split("\n\n")[0]
    Path("Cargo.toml").write_text(
        f'[package]\nname = "trial"\nedition = "2024"\n[dependencies]{dependencies}\n'
    )
    shutil.copy(PROJECT / "Cargo.lock", ".")
    quietly("python3", "-m", "venv", ".venv")
    # In memory, as a disk's time for so many small files varies by more than the network adds.
    fresh = 'folder=$(mktemp -d -p /dev/shm); trap "rm -rf $folder" EXIT; '
    pip = ".venv/bin/pip install -q --no-cache-dir --disable-pip-version-check"
    scripts = {
        f"`pip install {PACKAGES}`": f"{pip} -t $folder {PACKAGES}",
        "`cargo fetch` of our own dependencies": "CARGO_HOME=$folder cargo fetch -q",
    }
    heading("An install", "host, s", "`jail`, s", "`jail` ÷ host")
    for name, script in scripts.items():
        starts = places(binary, ["jail"]).values()
        work: list[Callable[[], object]] = [
            functools.partial(spawn, [*it, "bash", "-c", fresh + script]) for it in starts
        ]
        medians(work, 1)
        host, jail = medians(work, 5)
        row(name, host, jail, f"{jail / host:.3f}")


def main() -> None:
    binary, part = (
        str(Path(sys.argv[1]).resolve()),
        {"connections": connections, "installs": installs}[sys.argv[2]],
    )
    with tempfile.TemporaryDirectory(prefix="hs", dir="/var/tmp", ignore_cleanup_errors=True) as folder:
        home = Path(folder)
        for name in ("hermes", "work"):
            (home / name).mkdir()
        (home / "hermes/config.yaml").write_text(CONFIG)
        # The home stays, as it has the settings of the package managers.
        ours = {"HERMES_HOME": "hermes", "XDG_STATE_HOME": "state", "XDG_DATA_HOME": "data"}
        os.environ.update({name: str(home / own) for name, own in ours.items()})
        if part is connections:
            os.environ["PATH"] = "/usr/sbin:/usr/bin:/sbin:/bin"
        os.chdir(home / "work")
        try:
            part(binary, home)
        finally:
            quietly(binary, "sandboxes", "prune", "--all")
            quietly(binary, "daemon", "stop")


if __name__ == "__main__":
    main()
