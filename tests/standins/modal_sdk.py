"""Modal's own SDK makes every call that our client makes, on sandboxes of both generations."""

import modal

app = modal.App.lookup("sdk", create_if_missing=True)
Route = modal.OutboundRoute
names, ranges = ["api.example.com", "pypi.org"], ["198.51.100.0/24", "203.0.113.7/32"]
policy = modal.OutboundPolicy(routes=[Route.tls(domains=names), Route.ip(cidrs=ranges), Route.any().block()])
for gpu in [None, "t4"]:
    image, tags = modal.Image.from_registry("debian:12"), {"owner": "sdk"}
    sandbox = modal.Sandbox.create(
        "sleep", "infinity", app=app, image=image, gpu=gpu, tags=tags, outbound_policy=policy
    )
    assert [found.object_id for found in modal.Sandbox.list(app_id=app.app_id, tags=tags)] == [
        sandbox.object_id
    ]

    sandbox = modal.Sandbox.from_id(sandbox.object_id)
    process = sandbox.exec("sh", "-c", 'tee file; echo "$WORD" >&2; exit 3', env={"WORD": "err"}, timeout=600)
    process.stdin.write(b"kept")
    process.stdin.write_eof()
    process.stdin.drain()
    assert (process.stdout.read(), process.stderr.read(), process.wait()) == ("kept", "err\n", 3)

    sandbox.set_outbound_policy(modal.OutboundPolicy(routes=[Route.any()]))
    snapshot = sandbox.snapshot_filesystem(ttl=None).object_id
    sandbox.terminate()
    assert sandbox.poll() == 137
    restored = modal.Sandbox.create("sleep", "infinity", app=app, image=modal.Image.from_id(snapshot))
    assert restored.exec("cat", "file").stdout.read() == "kept"
    restored.terminate()
    modal.Image.objects.delete(snapshot)
