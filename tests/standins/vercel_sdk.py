"""Vercel's own SDK makes every call that our client makes."""

import os

from vercel.sandbox import sync as vercel

options = vercel.SandboxServiceOptions(base_url=os.environ["VERCEL_API_URL"])
client = vercel.SyncSandboxClient.create(options=options)
sandbox = client.create_sandbox(
    name="sdk",
    image="vercel/sandbox/universal:latest",
    execution_time_limit=600,
    persistent=True,
    resources=vercel.SandboxResources(vcpus=1),
    network_policy=vercel.NetworkPolicy.deny_all(),
    tags={"owner": "sdk"},
    snapshot_expiration=0,
    snapshot_retention=vercel.SnapshotRetention(count=1),
)
script = 'tee file; echo "$WORD" >&2; exit 3'
done = sandbox.run_process("sh", ["-c", script], env={"WORD": "err"}, input="kept", capture_output=True)
assert (done.stdout, done.stderr, done.returncode) == ("kept", "err\n", 3)
with sandbox.open_interactive("sh", ["-c", "read -r _; stty size; exit 7"]) as terminal:
    terminal.resize(100, 30)
    terminal.stream.write(b"\r")
    assert b"30 100" in terminal.stream.read() and terminal.wait() == 7
subnets = vercel.NetworkPolicySubnets(allow=["198.51.100.0/24", "203.0.113.7/32"])
sandbox.update(network_policy=vercel.NetworkPolicy.custom({"api.example.com": [], "pypi.org": []}, subnets))
sandbox.update(network_policy=vercel.NetworkPolicy.allow_all())
sandbox.extend_execution_time_limit(60)
assert [found.name for found in client.query_sandboxes()] == ["sdk"]

# The next run meets HTTP 410, and the SDK wakes the sandbox.
client.get_sandbox(name="sdk").stop()
assert sandbox.run_process("cat", ["file"], capture_output=True, kill_after=600).stdout == "kept"
sandbox.destroy(delete_orphan_snapshots=True)
client.close()
