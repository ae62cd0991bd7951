"""E2B's own SDK, taken through the calls that our client makes."""

from e2b import CommandExitException, PtySize, Sandbox, SandboxQuery

sandbox = Sandbox.create(
    timeout=600,
    metadata={"team": "a"},
    allow_internet_access=False,
    network={"allow_public_traffic": False},
    lifecycle={"on_timeout": "pause"},
)
assert sandbox.commands.run("echo kept >file; echo $WORD", envs={"WORD": "hello"}).stdout.endswith("hello\n")
try:
    sandbox.commands.run("echo no >&2; exit 3")
    raise AssertionError("the status was lost")
except CommandExitException as failure:
    assert failure.exit_code == 3 and failure.stderr.endswith("no\n"), failure

reader = sandbox.commands.run("cat", stdin=True, background=True)
reader.disconnect()
assert [process.pid for process in sandbox.commands.list()] == [reader.pid]
reader = sandbox.commands.connect(reader.pid)
sandbox.commands.send_stdin(reader.pid, "piped")
sandbox.commands.close_stdin(reader.pid)
assert reader.wait().stdout.endswith("piped")

screen: list[bytes] = []
terminal = sandbox.pty.create(PtySize(rows=24, cols=80))
sandbox.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
terminal.wait(on_pty=screen.append)
assert b"30 100" in b"".join(screen), screen

allowed = ["api.example.com", "pypi.org", "198.51.100.0/24", "203.0.113.7/32"]
sandbox.update_network({"allow_out": allowed, "deny_out": ["0.0.0.0/0"], "dns_servers": []})
sandbox.update_network({})

sandbox.pause(keep_memory=False)
listed = Sandbox.list(SandboxQuery(metadata={"team": "a"})).next_items()
assert [(found.sandbox_id, found.state.value) for found in listed] == [(sandbox.sandbox_id, "paused")]
sandbox = Sandbox.connect(sandbox.sandbox_id, timeout=600)
assert sandbox.commands.run("cat file").stdout.endswith("kept\n")
assert sandbox.get_info().end_at > sandbox.get_info().started_at
assert sandbox.kill()
