"""Daytona's v2 control plane and toolbox, as far as sandboxes and their processes go."""

import base64
import json
import secrets
import time

from box import Box, Process
from common import (
    KEY,
    UNKNOWN_IMAGE,
    HangUp,
    Refusal,
    Reply,
    Request,
    StandIn,
    checked,
    require,
    require_targets,
    route,
)

LONG_AGO = "2026-01-01T00:00:00Z"
LEAST_MEMORY_MIB, MEMORY_MIB_PER_CORE = 512, 4096
# No plan's own cap is published. This is that of Daytona's older platform.
PLAN_DISK_MIB = 10240
REGIONS, REGION_GROUPS = {"eu-1", "us-1"}, {"earth", "eu", "us"}
PERMISSIONS = {
    **dict.fromkeys(["create", "start", "stop", "renew", "network"], "write:sandboxes"),
    **dict.fromkeys(["get", "list"], "read:sandboxes"),
    "delete": "delete:sandboxes",
    "import": "write:images",
}
Number = int | float | None
POLICY = {
    "timeout_seconds": int | None,
    "on_timeout": str | None,
    "idle_expiry_seconds": int | None,
    "on_idle_timeout": str | None,
    "wake_on_request": bool | None,
}
CREATE = {
    **dict.fromkeys(["name", "image", "region_id", "user"], str | None),
    **dict.fromkeys(["labels", "env", "lifecycle_policy", "network_policy"], dict | None),
    **dict.fromkeys(["memory_mib", "memory_max_mib", "disk_mib", "disk_max_mib"], int | None),
    **dict.fromkeys(["wait_seconds", "create_timeout_seconds"], int | None),
    **dict.fromkeys(["cpu", "cores_max"], Number),
    "persistent": bool | None,
}
START = {
    **dict.fromkeys(["kind", "shellCommand", "cwd", "stdin", "keepLogs", "tag"], str | None),
    **dict.fromkeys(["env", "terminal"], dict | None),
    "argv": list | None,
    "timeoutMs": int | None,
}


def check_size(body: dict) -> None:
    """A floor is raised to the platform's minimum, and refused if it then passes its ceiling."""
    memory, most_cores = max(body.get("memory_mib", 0), LEAST_MEMORY_MIB), body.get("cores_max", 16)
    require(most_cores % 0.5 == 0 < most_cores, "bad cores_max")
    require(memory <= body.get("memory_max_mib", memory), "memory_max_mib is below the minimum")
    require(max(body.get("cpu", 0), memory / MEMORY_MIB_PER_CORE) <= most_cores, "cores_max is too low")
    if body.get("disk_max_mib", 0) > PLAN_DISK_MIB:
        raise Refusal(400, "BAD_REQUEST", "disk_max_mib exceeds the plan's limit")


def check_network(policy: dict | None) -> dict | None:
    if policy is not None:
        lists = dict.fromkeys(["allow_domains", "passthrough_domains", "allow_cidrs"], list | None)
        checked(policy, block_all=bool | None, **lists)
        names, ranges = policy.get("allow_domains", []), policy.get("allow_cidrs", [])
        require_targets(names, ranges)
        require(policy.get("block_all") or not (names or ranges), "a list needs block_all")
        require(set(policy.get("passthrough_domains", [])) <= set(names), "only allowed names pass through")
    return policy


class Daytona(StandIn):
    refusals = StandIn.refusals | {
        "quota": Refusal(429, "LIMIT_EXCEEDED", "the organization has reached its limit of cores"),
        "no_stdin": Refusal(409, "STDIN_UNAVAILABLE", "stdin is unavailable"),
    }

    def __init__(self, folder):
        super().__init__(folder)
        self.images: dict[str, dict] = {}
        self.creates: dict[str, tuple[dict, Box]] = {}
        self.tokens: dict[str, str] = {}
        self.search_status = 200
        self.permissions = sorted(set(PERMISSIONS.values()))
        self.has_room = True
        self.applies_policies = True

    def variables(self):
        return {"DAYTONA_API_KEY": KEY, "DAYTONA_V2_API_URL": self.url}

    def error_body(self, refusal):
        return {"code": refusal.code, "message": refusal.message, "source": "DAYTONA_API"}

    def dispatch(self, method, path, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if path.startswith("/toolbox/"):
            require(token != KEY, "the API key was sent to a toolbox")
            is_allowed = self.tokens.get(token) == path.split("/")[2]
        else:
            is_allowed = token == KEY
        if not is_allowed:
            raise Refusal(401, "UNAUTHORIZED", f"invalid credential {token}")
        return super().dispatch(method, path, request)

    def enter(self, operation):
        super().enter(operation)
        if operation in PERMISSIONS and PERMISSIONS[operation] not in self.permissions:
            raise Refusal(403, "FORBIDDEN", "forbidden")

    def control(self, order):
        """`end_queue` is `placed` or `timed_out`, and ends every start that waits for room."""
        ending = order.pop("end_queue", None)
        for box in self.live_boxes():
            if ending and box.record.get("start_pending"):
                box.record["start_pending"] = False
                self.boot(box) if ending == "placed" else box.record.update(last_error="QUEUE_TIMEOUT")
        return super().control(order)

    @route("GET", "/api-keys/current", "check")
    def current_key(self, request: Request):
        context = {"org_id": "org_1", "org_name": "Org", "project_name": "Default"}
        key = {"id": "key_1", "name": "test", "project_id": "prj_1", "project_permissions": self.permissions}
        return key | {"created_at": LONG_AGO, "sync_to_v0": True, "context": context}

    @route("POST", "/images", "import")
    def import_image(self, request: Request):
        body = request.json(source=dict, name=str | None, region_id=str | None)
        require(checked(body["source"], type=str, ref=str)["type"] == "registry", "unknown source type")
        require(body.get("region_id") not in REGION_GROUPS, "an image needs a region that is not a group")
        for image in self.images.values():
            if body.get("name") and image["name"] == body["name"]:
                require(image["source"] == body["source"], "IMAGE_NAME_TAKEN")
                return image
        image = {"id": f"img_{secrets.token_hex(6)}", "name": body.get("name"), "source": body["source"]}
        image |= {"status": "pending", "class": "linux", "origin": "registry", "retention": "permanent"}
        image |= {"region_id": "earth", "region_ids": ["earth"], "format_version": 1}
        image |= dict.fromkeys(["anonymous", "platform", "default", "deprecated", "format_outdated"], False)
        self.images[image["id"]] = image | {"created_at": LONG_AGO, "updated_at": LONG_AGO}
        return Reply(self.images[image["id"]], 201)

    @route("GET", "/images/{}", "get_image")
    def get_image(self, request: Request, id: str):
        request.query("wait", "timeout_ms")
        if not (image := self.images.get(id)):
            raise Refusal(404, "IMAGE_NOT_FOUND", "no such image")
        is_missing = UNKNOWN_IMAGE in image["source"]["ref"]
        image |= {"status": "failed", "error": "manifest unknown"} if is_missing else {"status": "ready"}
        return image

    @route("DELETE", "/images/{}", "delete_image")
    def delete_image(self, request: Request, id: str):
        del self.images[id]
        return Reply(status=204)

    def box(self, id: str) -> Box:
        if (box := self.boxes.get(id)) and box.state != "gone":
            return box
        raise Refusal(404, "NOT_FOUND", "no such sandbox")

    def describe(self, box: Box) -> dict:
        """A change of status is seen half done once, so that a client has to wait."""
        resting = "deleted" if box.state == "gone" else "failed" if "error" in box.record else box.state
        status = box.record.pop("passing", None) or resting
        record = {"id": box.id, "name": box.record.get("name", box.id), "status": status, "class": "linux"}
        record |= {"cpu": 1, "cores_max": 1, "memory_mib": 1024, "disk_mib": 10240, "region_id": "earth"}
        record |= {"port_map": [], "labels": box.labels, "persistent": box.record.get("persistent", False)}
        record |= {"start_pending": box.record.get("start_pending", False)}
        record |= {"last_error": box.record.get("last_error"), "error": box.record.get("error")}
        return record | {"toolbox_proxy_url": f"{self.url}/toolbox"}

    def mint(self, box: Box) -> str:
        self.tokens[token := secrets.token_hex(12)] = box.id
        return token

    def apply_policy(self, box: Box, change: dict) -> None:
        policy = box.record["policy"] = box.record.get("policy", {}) | checked(change, **POLICY)
        action = policy.get("on_timeout", "pause" if box.record.get("persistent") else "delete")
        require(action in ("stop", "pause", "delete"), "unknown action")
        require(action == "delete" or box.record.get("persistent"), "only a persistent sandbox can stop")
        require(policy.get("timeout_seconds", 1) >= 1, "the timeout cannot be disabled")
        box.keeps_files = action != "delete"
        if box.state == "running":
            box.live_for(policy.get("timeout_seconds", 300))

    @route("POST", "/sandboxes", "create")
    def create(self, request: Request):
        body, key = request.json(**CREATE), request.headers.get("Idempotency-Key")
        check_size(body)
        if body.get("region_id", "earth") not in REGIONS | REGION_GROUPS:
            raise Refusal(400, "BAD_REQUEST", "unknown region")
        network = check_network(body.get("network_policy"))
        if "image" in body and self.images.get(body["image"], {}).get("status") != "ready":
            raise Refusal(404, "IMAGE_NOT_FOUND", "no such image")
        earlier, box = self.creates.get(key, (None, None))
        if box and box.state != "gone":
            require(earlier == body, "the idempotency key was used with another body")
            return self.describe(box) | {"wait_cap_seconds": 30, "access_token": None}
        box = self.new_box(body.get("labels", {}))
        box.record = body | {"passing": "booting", "is_offline": network == {"block_all": True}}
        box.record |= {"policies": [network], "applied": 1}
        box.record |= {} if self.has_room else {"passing": "queued", "error": "queue_timed_out"}
        self.creates[key or box.id] = (body, box)
        self.apply_policy(box, body.get("lifecycle_policy", {}))
        return Reply(self.describe(box) | {"wait_cap_seconds": 30, "access_token": self.mint(box)}, 201)

    def listing(self, query: dict[str, str]) -> dict:
        boxes = self.live_boxes(json.loads(query.get("labels", "{}")))
        page, cursor = self.page(boxes, query.get("cursor"), int(query.get("limit", 100)))
        items = [self.describe(box) | {"cursor": box.id} for box in page]
        return {"sandboxes": items, "next_cursor": cursor, "total": len(boxes), "total_relation": "eq"}

    @route("GET", "/sandboxes/search", "list")
    def by_search(self, request: Request):
        if code := {501: "SEARCH_NOT_CONFIGURED", 404: "NOT_FOUND"}.get(self.search_status):
            raise Refusal(self.search_status, code, "there is no search")
        return self.listing(request.query("labels", "cursor", "limit"))

    @route("GET", "/sandboxes", "list")
    def by_page(self, request: Request):
        return self.listing(request.query("cursor", "limit"))

    @route("GET", "/sandboxes/batch-wait", "get")
    def by_ids(self, request: Request):
        ids = request.query("ids", "wait", "wait_exact", "timeout_ms")["ids"].split(",")
        for id in ids:
            self.boxes[id].record.pop("passing", None)
        return {"sandboxes": [self.describe(self.boxes[id]) for id in ids]}

    @route("GET", "/sandboxes/{}", "get")
    def get(self, request: Request, id: str):
        return self.describe(self.box(id))

    @route("POST", "/sandboxes/{}/access-token", "token")
    def access_token(self, request: Request, id: str):
        request.json(ttl_seconds=int | None)
        token = {"access_token": self.mint(self.box(id)), "token_type": "Bearer"}
        return token | {"expires_at": "2100-01-01T00:00:00Z", "operations": []}

    @route("POST", "/sandboxes/{}/start", "start")
    def start(self, request: Request, id: str):
        """With no room it is accepted all the same, and waits as `stopped`, by default for a day."""
        box, body = self.box(id), request.json(queue_timeout_seconds=int | None)
        require(box.state == "stopped" and not box.record.get("start_pending"), "the sandbox is not at rest")
        box.record |= {"queue_timeout_seconds": 86400, **body}
        box.record |= {"start_pending": not self.has_room, "last_error": None}
        if not self.has_room:
            return {"id": id, "status": "stopped"}
        self.boot(box)
        return {"id": id, "status": "pending"}

    def boot(self, box: Box) -> None:
        box.record["passing"] = "booting"
        box.start()
        self.apply_policy(box, {})

    @route("POST", "/sandboxes/{}/stop", "stop")
    def stop(self, request: Request, id: str):
        box = self.box(id)
        require(box.record.get("persistent"), "only a persistent sandbox can stop")
        box.stop()
        box.record |= {"passing": "stopping", "start_pending": False}
        return {"id": id, "status": "stopping"}

    @route("PATCH", "/sandboxes/{}/lifecycle-policy", "renew")
    def lifecycle_policy(self, request: Request, id: str):
        if id in self.boxes and self.boxes[id].state == "gone":
            raise Refusal(409, "CONFLICT", "the sandbox is deleted")
        self.apply_policy(box := self.box(id), request.json(**POLICY))
        return {"id": id, "lifecycle_policy": {"wake_on_request": False} | box.record["policy"]}

    def standing(self, box: Box) -> Reply:
        policies, applied = box.record["policies"], box.record["applied"]
        rules = [policy and {"version": 2, "allow_cidrs": []} | policy for policy in policies]
        body = {"desired": rules[-1], "desired_revision": len(rules)}
        body |= {"applied": rules[applied - 1], "applied_revision": applied}
        body |= {"status": "applied" if applied == len(rules) else "pending"}
        if applied < len(rules) and not self.applies_policies:
            body |= {"status": "failed", "error": "the runner refused the rules"}
        return Reply(body, headers={"ETag": f'"{len(rules)}"'})

    @route("GET", "/sandboxes/{}/network-policy", "get")
    def get_network_policy(self, request: Request, id: str):
        """A new policy is seen pending once, so that a client has to wait."""
        reply = self.standing(box := self.box(id))
        if self.applies_policies:
            box.record["applied"] = len(box.record["policies"])
        return reply

    @route("PUT", "/sandboxes/{}/network-policy", "network")
    def set_network_policy(self, request: Request, id: str):
        box = self.box(id)
        require("If-Match" in request.headers, "If-Match is missing")
        if request.headers["If-Match"] != self.standing(box).headers["ETag"]:
            raise Refusal(412, "STALE_NETWORK_POLICY_REVISION", "the policy has changed")
        box.record["policies"].append(check_network(json.loads(request.body)))
        return self.standing(box)

    @route("DELETE", "/sandboxes/{}", "delete")
    def delete(self, request: Request, id: str):
        self.box(id).destroy()
        return {"id": id, "status": "deleting"}

    def running(self, id: str) -> Box:
        if (box := self.box(id)).state != "running":
            raise Refusal(409, "SANDBOX_NOT_RUNNING", "the sandbox is not running")
        return box

    def process(self, sandbox: str, id: str) -> Process:
        if not (process := self.running(sandbox).processes.get(id)):
            raise Refusal(404, "PROCESS_NOT_FOUND", "no such process")
        return process

    @staticmethod
    def status(process: Process) -> dict:
        if not process.has_ended:
            return process.record | {"state": "running"}
        ending = {"reason": "exited", "exitCode": process.status}
        if process.status < 0:
            ending = {"reason": "timed_out" if process.timed_out else "signaled", "signal": "SIGKILL"}
        return process.record | {"state": "terminal"} | ending

    @staticmethod
    def frame(process: Process, position: int, stream: str, data: bytes, encoding: str) -> dict:
        text = base64.b64encode(data).decode() if encoding == "base64" else data.decode(errors="replace")
        channel = stream if process.terminal is None else "pty"
        return {"channel": channel, "data": text, "cursor": f"c{position + 1}", "timestamp": int(time.time())}

    @route("POST", "/toolbox/{}/processes", "run")
    def run(self, request: Request, sandbox: str):
        body, query, box = request.json(**START), request.query("waitMs", "logs"), self.running(sandbox)
        require(("argv" in body) != ("shellCommand" in body), "give argv or shellCommand")
        require(body.get("kind", "exec") == ("pty" if "terminal" in body else "exec"), "wrong kind")
        require(body.get("stdin", "closed") in ("open", "closed"), "unknown stdin mode")
        require(body.get("keepLogs", "none") in ("on_exit_ttl", "until_cleanup", "none"), "unknown keepLogs")
        size = body.get("terminal") and checked(body["terminal"], cols=int, rows=int)
        process = box.spawn(
            body.get("argv") or ["sh", "-c", body["shellCommand"]],
            body.get("env"),
            body.get("cwd"),
            stdin=body.get("stdin") == "open",
            timeout=body.get("timeoutMs", 0) / 1000 or None,
            terminal=size and (size["cols"], size["rows"]),
        )
        id = secrets.token_hex(6)
        process.record = {"kind": "exec", "cwd": box.home, "stdin": "closed", "keepLogs": "on_exit_ttl"}
        process.record |= {name: body[name] for name in ["kind", "stdin", "tag"] if name in body}
        process.record |= {"id": id, "createdAt": LONG_AGO, "truncatedHead": False}
        box.processes[id] = process
        has_ended = process.wait(int(query.get("waitMs", 0)) / 1000)
        reply = self.status(process)
        if "logs" in query:
            entries = list(enumerate(process.log[:3]))
            frames = [self.frame(process, position, *entry, query["logs"]) for position, entry in entries]
            is_whole = has_ended and len(frames) == len(process.log)
            page = {"frames": frames, "nextCursor": f"c{len(frames)}", "eof": is_whole}
            reply["logs"] = page | {"truncatedHead": False}
        return Reply(reply, 201)

    @route("GET", "/toolbox/{}/processes", "find")
    def processes(self, request: Request, sandbox: str):
        tag, processes = request.query("tag", "state")["tag"], self.running(sandbox).processes.values()
        return {"items": [self.status(one) for one in list(processes) if one.record.get("tag") == tag]}

    @route("GET", "/toolbox/{}/processes/{}", "get_process")
    def get_process(self, request: Request, sandbox: str, id: str):
        return self.status(self.process(sandbox, id))

    @route("GET", "/toolbox/{}/processes/{}/logs", "stream")
    def logs(self, request: Request, sandbox: str, id: str):
        query, process = request.query("follow", "encoding", "cursor"), self.process(sandbox, id)
        require(query.get("follow") == "true", "this stand-in only follows")
        require(request.headers.get("Accept") == "text/event-stream", "a follower accepts an event stream")

        def event(name: str, data: dict) -> bytes:
            return f"event: {name}\ndata: {json.dumps(data)}\n\n".encode()

        def events():
            yield b": keepalive\n\n"
            for entry in process.follow(int(query.get("cursor", "c0")[1:])):
                message = event("log", self.frame(process, *entry, query.get("encoding", "text")))
                if self.take_fault("stream", "cut"):
                    yield message[:-9]
                    raise HangUp
                yield message
            if self.boxes[sandbox].state != "running":
                raise HangUp
            end = {"cursor": f"c{len(process.log)}"}
            yield event("state", self.status(process) | end) + event("eof", end)

        return Reply(events(), headers={"Content-Type": "text/event-stream"})

    @route("POST", "/toolbox/{}/processes/{}/stdin", "stdin")
    def stdin(self, request: Request, sandbox: str, id: str):
        body, process = (
            request.json(data=str, encoding=str | None, eof=bool | None),
            self.process(sandbox, id),
        )
        require(process.terminal is None or not body.get("eof"), "send ^D (0x04) as data instead")
        data = base64.b64decode(body["data"]) if body.get("encoding") == "base64" else body["data"].encode()
        if not process.write(data, body.get("eof", False)):
            raise Refusal(409, "PROCESS_TERMINAL" if process.has_ended else "STDIN_CLOSED", "stdin is closed")
        return Reply(status=204)

    @route("POST", "/toolbox/{}/processes/{}/resize", "resize")
    def resize(self, request: Request, sandbox: str, id: str):
        size = request.json(cols=int, rows=int)
        self.process(sandbox, id).resize(size["cols"], size["rows"])
        return Reply(status=204)


if __name__ == "__main__":
    Daytona.main()
