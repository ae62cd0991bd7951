"""The three ways to run a command on each rig: ours, Hermes Agent's, and the plain tool's."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

BACKENDS = ("local", "docker", "ssh", "singularity")


def quietly(*argv: str) -> str:
    return subprocess.run(argv, check=True, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout


class Bench:
    """A scratch home with the rigs' settings. It replaces this process's environment, which Hermes reads."""

    def __init__(self, binary: Path, rigs: Path, home: Path) -> None:
        self.binary, self.home = str(binary.resolve()), home
        path = "/usr/bin:/bin:/usr/sbin:/sbin:/usr/local/bin"
        os.environ.clear()
        for rig in ("docker", "ssh", "apptainer", "hermes"):
            os.environ.update(
                line.partition("=")[::2] for line in (rigs / rig / "env").read_text().splitlines()
            )
        os.environ.update(
            PATH=f"{os.environ.pop('PATH_PREFIX')}:{path}",
            HOME=str(home),
            HERMES_HOME=str(home / ".hermes"),
            TMPDIR=str(home),
            TERMINAL_SCRATCH_DIR=str(home / "scratch"),
            APPTAINER_CONFIGDIR=str(home / "apptainer"),
            APPTAINER_USERNS="1",
            LANG="C.UTF-8",
            TERM="xterm-256color",
        )
        tempfile.tempdir = str(home)
        for folder in (".hermes", ".ssh", "work"):
            (home / folder).mkdir()
        (home / ".ssh/known_hosts").write_text(Path(os.environ["SSH_RIG_KNOWN_HOSTS"]).read_text())
        (home / ".hermes/config.yaml").write_text(
            "terminal:\n  backend: local\n  docker_network: false\n"
            "command_allowlist: [rm -r /var/tmp/hermes-sandbox-bench]\n"
            "hermes_sandbox:\n  backends:\n    unrecorded: {backend: local, undo: {enabled: false}}\n"
        )
        os.chdir(home / "work")
        self._ssh_options = ["-F", os.devnull, "-o", f"UserKnownHostsFile={home}/.ssh/known_hosts"]

    def ours(self, backend: str, *argv: str) -> list[str]:
        return [self.binary, "exec", "--backend", backend, "--session", "s", "--", *argv]

    def daemon(self) -> Path:
        """Its folder under /proc."""
        return Path("/proc", str(json.loads(quietly(self.binary, "daemon", "status", "--json"))["pid"]))

    def reset(self) -> None:
        quietly(self.binary, "sandboxes", "prune", "--all")
        quietly(self.binary, "daemon", "stop")

    @contextlib.contextmanager
    def hermes(self, backend: str) -> Iterator[Any]:
        """One of Hermes's environments, as its terminal tool would make it."""
        module, env, options = (
            importlib.import_module(f"tools.environments.{backend}"),
            os.environ,
            self._ssh_options,
        )
        if backend == "local":
            environment = module.LocalEnvironment(cwd=os.getcwd())
        elif backend == "docker":
            image = env["TERMINAL_DOCKER_IMAGE"]
            environment = module.DockerEnvironment(image=image, network=False, persist_across_processes=False)
        elif backend == "singularity":
            environment = module.SingularityEnvironment(image=env["TERMINAL_SINGULARITY_IMAGE"], cwd="/tmp")
        else:

            class WithoutTheUsersFiles(module.SSHEnvironment):  # type: ignore[misc, name-defined]
                def _build_ssh_command(self, extra_args: list[str] | None = None) -> Any:
                    return super()._build_ssh_command(options + (extra_args or []))

            host, user, port, key = (env[f"TERMINAL_SSH_{name}"] for name in ("HOST", "USER", "PORT", "KEY"))
            environment = WithoutTheUsersFiles(host, user, port=int(port), key_path=key)
        try:
            yield environment
        finally:
            environment.cleanup()
            # Docker's clean-up goes on in a thread.
            getattr(environment, "wait_for_cleanup", lambda: None)()

    @contextlib.contextmanager
    def plain(self, backend: str) -> Iterator[list[str]]:
        """What goes before a command to run it with the backend's own tool, in a place that is up."""
        env, name = os.environ, f"bench-{secrets.token_hex(4)}"
        if backend == "local":
            yield []
            return
        if backend == "docker":
            quietly(
                "docker",
                "run",
                "-d",
                "--network=none",
                "--name",
                name,
                env["TERMINAL_DOCKER_IMAGE"],
                "sleep",
                "1d",
            )
            prefix, stop = ["docker", "exec", name], ["docker", "rm", "--force", name]
        elif backend == "singularity":
            quietly("apptainer", "instance", "start", "--containall", env["TERMINAL_SINGULARITY_IMAGE"], name)
            prefix = ["apptainer", "exec", "--cleanenv", "--pwd", "/", f"instance://{name}"]
            stop = ["apptainer", "instance", "stop", name]
        else:
            ssh = ["ssh", *self._ssh_options, "-S", f"{self.home}/{name}", "-i", env["TERMINAL_SSH_KEY"]]
            ssh += ["-p", env["TERMINAL_SSH_PORT"], "-l", env["TERMINAL_SSH_USER"]]
            host = env["TERMINAL_SSH_HOST"]
            subprocess.run([*ssh, "-MNf", host], check=True)
            prefix, stop = [*ssh, host], [*ssh, "-O", "exit", host]
        try:
            yield prefix
        finally:
            quietly(*stop)
