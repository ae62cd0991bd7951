"""Daytona's own SDK, taken through the calls that our client makes."""

import base64
import os

os.environ |= {"DAYTONA_SANDBOX_EVENTS": "off", "DAYTONA_OTEL_ENABLED": "false"}
os.environ["DAYTONA_V0_API_URL"] = os.environ["DAYTONA_V2_API_URL"] + "/api"

from daytona import Daytona  # noqa: E402
from daytona.v2 import Resources, TerminalSize  # noqa: E402


def output_of(process) -> bytes:
    frames = [event.frame for event in process.stream_logs(encoding="base64") if event.type == "log"]
    return b"".join(base64.b64decode(frame.data) for frame in frames)


client = Daytona().v2
image = client.images.pull("debian:12", name="base")
policy = {"timeout_seconds": 600, "on_timeout": "stop", "idle_expiry_seconds": -1}
ceilings = Resources(cpu_max=0.5, memory_max_mib=5120)
sandbox = client.create(
    image.id,
    name="one",
    labels={"team": "a"},
    persistent=True,
    lifecycle_policy=policy,
    resources=ceilings,
    region="eu",
)

result = sandbox.process.run("echo kept >file; echo $WORD; exit 3", env={"WORD": "hello"})
assert (result.stdout, result.exit_code) == ("hello\n", 3), result

reader = sandbox.process.start(argv=["cat"], stdin="open", tag="reader")
assert [process.id for process in sandbox.process.list(tag="reader").items] == [reader.id]
reader.write_stdin(b"\x00\xff")
reader.close_stdin()
assert output_of(reader) == b"\x00\xff"

terminal = sandbox.pty.start("read -r _; stty size", terminal=TerminalSize(cols=80, rows=24))
terminal.resize(100, 30)
terminal.write_stdin("\n")
assert b"30 100" in output_of(terminal)

names, ranges = ["api.example.com", "pypi.org"], ["198.51.100.0/24", "203.0.113.7/32"]
rules = {"block_all": True, "allow_domains": names, "passthrough_domains": names, "allow_cidrs": ranges}
changed = sandbox.update_network_policy(network_policy=rules, if_match=sandbox.get_network_policy().etag)
assert changed.applied_revision != changed.desired_revision
assert sandbox.reset_network_policy(if_match=changed.etag).desired is None

sandbox.update_lifecycle_policy(timeout_seconds=900)
sandbox.stop()
sandbox.start(queue_timeout_seconds=300)
assert sandbox.process.run("cat file").stdout == "kept\n"
assert [found.id for found in client.search(labels={"team": "a"}).items] == [sandbox.id]
sandbox.delete()
