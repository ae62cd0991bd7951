"""Nous's Modal gateway, as far as Hermes Agent's client shows it. Snapshots are kept by `logicalKey`."""

import threading
import uuid

from common import KEY, UNKNOWN_IMAGE, Refusal, StandIn, require, route

NUMBER = int | float


class Gateway(StandIn):
    def __init__(self, folder):
        super().__init__(folder)
        self.tokens = [KEY]
        self.snapshots = {}

    def variables(self):
        return {"MODAL_GATEWAY_URL": self.url, "TOOL_GATEWAY_USER_TOKEN": KEY}

    def error_body(self, refusal):
        return {"error": refusal.message}

    def dispatch(self, method, path, request):
        if (token := request.headers.get("Authorization")) not in [f"Bearer {key}" for key in self.tokens]:
            raise Refusal(401, "", f"invalid token: {token}")
        request.query()
        return super().dispatch(method, path, request)

    def running(self, id):
        if id not in self.boxes or self.boxes[id].state != "running":
            raise Refusal(404, "", "sandbox not found")
        return self.boxes[id]

    @route("POST", "/v1/sandboxes", "create")
    def create(self, request):
        body = request.json(
            image=str,
            cwd=str,
            cpu=NUMBER,
            memoryMiB=NUMBER,
            timeoutMs=int,
            idleTimeoutMs=int,
            persistentFilesystem=bool,
            logicalKey=str,
        )
        require(uuid.UUID(request.headers["x-idempotency-key"]), "no idempotency key")
        require(body["idleTimeoutMs"] >= 300_000 and body["cpu"] > 0 and body["memoryMiB"] > 0, "too small")
        if body["image"] == UNKNOWN_IMAGE:
            raise Refusal(400, "", f"could not pull the image {UNKNOWN_IMAGE}")
        files = self.snapshots.get(body["logicalKey"]) if body["persistentFilesystem"] else None
        box = self.new_box({}, files=files)
        box.record = body
        box.live_for(body["idleTimeoutMs"] / 1000)
        return {"id": box.id}

    @route("POST", "/v1/sandboxes/{}/execs", "run")
    def run(self, request, id):
        box, body = (
            self.running(id),
            request.json(execId=str, command=str, cwd=str, timeoutMs=int, stdinData=str | None),
        )
        require(uuid.UUID(body["execId"]) and body["execId"] not in box.processes, "the exec id is not new")
        require(body["timeoutMs"] > 0, "no time limit")
        process = box.spawn(["bash", "-c", body["command"]], {}, body["cwd"], True, body["timeoutMs"] / 1000)
        stdin = body.get("stdinData", "").encode()
        threading.Thread(target=process.write, args=[stdin, True], daemon=True).start()
        box.processes[body["execId"]] = process
        box.live_for(box.record["idleTimeoutMs"] / 1000)
        return {"execId": body["execId"], "status": "running"}

    def process(self, id, exec_id):
        if exec_id not in (box := self.running(id)).processes:
            raise Refusal(404, "", "exec not found")
        return box.processes[exec_id]

    @route("GET", "/v1/sandboxes/{}/execs/{}", "poll")
    def poll(self, _, id, exec_id):
        """Both streams come as one text, and only at the end."""
        if not (process := self.process(id, exec_id)).has_ended:
            return {"execId": exec_id, "status": "running"}
        self.running(id)
        status = "timeout" if process.timed_out else "failed" if process.status else "completed"
        output = process.output("stdout", "stderr").decode(errors="replace")
        return {"execId": exec_id, "status": status, "output": output, "returncode": process.status}

    @route("POST", "/v1/sandboxes/{}/terminate", "terminate")
    def terminate(self, request, id):
        box = self.running(id)
        if request.json(snapshotBeforeTerminate=bool)["snapshotBeforeTerminate"]:
            box.copy_files(snapshot := self.folder / f"snapshot-{id}")
            self.snapshots[box.record["logicalKey"]] = snapshot
        box.destroy()
        return {}


if __name__ == "__main__":
    Gateway.main()
