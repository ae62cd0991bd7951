"""E2B's control API, the proxy in front of a sandbox, and envd's process service, on one port."""

import base64
import itertools
import json
import re
import secrets
import signal
import struct
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote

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

HOBBY_RUN = 3600
CREATE = {
    "templateID": str,
    **dict.fromkeys(["timeout", "cpuCount", "memoryMB", "pausedRetentionSeconds"], int | None),
    **dict.fromkeys(["autoPause", "autoPauseMemory", "allow_internet_access"], bool | None),
    **dict.fromkeys(["metadata", "envVars", "network", "autoResume"], dict | None),
}


def frame(message: dict, flags: int = 0) -> bytes:
    body = json.dumps(message).encode()
    return struct.pack(">BI", flags, len(body)) + body


def stream(frames) -> Reply:
    return Reply(iter(frames), headers={"Content-Type": "application/connect+json"})


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def size_of(pty: dict) -> tuple[int, int]:
    size = checked(checked(pty, size=dict)["size"], cols=int, rows=int)
    return size["cols"], size["rows"]


def check_network(rules: dict, **more: object) -> dict:
    checked(rules, **dict.fromkeys(["allowOut", "denyOut", "dnsServers"], list | None), **more)
    names = [entry for entry in rules.get("allowOut", []) if "/" not in entry]
    require_targets(names, set(rules.get("allowOut", []) + rules.get("denyOut", [])) - set(names))
    require(not names or "0.0.0.0/0" in rules.get("denyOut", []), "a name needs all else denied")
    return {name: value for name, value in rules.items() if name not in more}


class E2b(StandIn):
    home = "/home/user"
    refusals = StandIn.refusals | {
        "quota": Refusal(429, "", "you have reached the maximum number of concurrent E2B sandboxes (20)"),
        "crowded": Refusal(429, "", "The sandbox has too many concurrent incoming connections (limit: 9)"),
        "transition": Refusal(409, "", "The sandbox is still transitioning. Try again in a moment."),
    }

    def __init__(self, folder):
        super().__init__(folder)
        self.creates: dict[str, Box] = {}
        self.pids = itertools.count(1000)
        self.longest_run = HOBBY_RUN

    def variables(self):
        return {"E2B_API_KEY": KEY, "E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url}

    def error_body(self, refusal):
        is_envds = refusal.code in ("not_found", "internal", "unauthenticated")
        return {"code": refusal.code if is_envds else refusal.status, "message": refusal.message}

    def dispatch(self, method, path, request):
        headers = request.headers
        if not path.startswith("/process.Process/"):
            if headers.get("X-API-Key") != KEY:
                raise Refusal(401, "", f"Invalid API key {headers.get('X-API-Key')}")
            return super().dispatch(method, path, request)
        require(KEY not in str(headers), "the API key was sent to envd")
        require(headers.get("E2b-Sandbox-Port") == "49983", "wrong port")
        require(headers.get("Connect-Protocol-Version") == "1", "not the Connect protocol")
        box = request.box = self.boxes.get(headers.get("E2b-Sandbox-Id"))
        if not box or box.state != "running" or box.record["is_paused"]:
            raise Refusal(502, "", "The sandbox was not found")
        if headers.get("X-Access-Token") != box.record["token"]:
            raise Refusal(401, "unauthenticated", "invalid access token")
        return super().dispatch(method, path, request)

    def box(self, id: str) -> Box:
        if (box := self.boxes.get(id)) and box.state != "gone":
            return box
        raise Refusal(404, "", f"sandbox {id} does not exist")

    def access(self, box: Box) -> dict:
        access = {"sandboxID": box.id, "templateID": box.record["templateID"], "clientID": "c"}
        return access | {"envdVersion": "0.6.13", "envdAccessToken": box.record["token"]}

    def describe(self, box: Box) -> dict:
        is_running = box.state == "running" and not box.record["is_paused"]
        record = {"state": "running" if is_running else "paused", "metadata": box.labels}
        record |= {"startedAt": moment(box.record["started"]), "endAt": moment(box.deadline or time.time())}
        record |= {"cpuCount": 2, "memoryMB": 512, "diskSizeMB": 10240}
        return self.access(box) | record | {"pausedRetentionSeconds": None, "expiresAt": None}

    def set_deadline(self, box: Box, deadline: float) -> None:
        box.deadline = min(deadline, box.record["started"] + self.longest_run)

    @route("POST", "/v2/sandboxes", "create")
    def create(self, request: Request):
        body, key = request.json(**CREATE), request.headers.get("Idempotency-Key", secrets.token_hex())
        require(re.fullmatch("[a-z0-9-]{1,255}", key), "malformed idempotency key")
        if body.get("timeout", 300) > HOBBY_RUN:
            raise Refusal(400, "", "Timeout cannot be greater than 1 hours")
        require(body.get("memoryMB", 128) % 128 == 0, "memory comes in steps of 128")
        rules = check_network(body.get("network", {}), allowPublicTraffic=bool | None)
        if body["templateID"] == UNKNOWN_IMAGE:
            raise Refusal(404, "", f"template '{UNKNOWN_IMAGE}' not found")
        if key not in self.creates:
            box = self.creates[key] = self.new_box(body.get("metadata", {}))
            box.record = body | {"token": secrets.token_hex(12), "started": time.time(), "is_paused": False}
            box.record["is_offline"] = not body.get("allow_internet_access", True)
            box.record |= {"policies": [rules], "root_runs": 0}
            box.keeps_files = body.get("autoPause", False)
            self.set_deadline(box, time.time() + body.get("timeout", 300))
        return Reply(self.access(self.creates[key]), 201)

    @route("GET", "/sandboxes/{}", "get")
    def get(self, request: Request, id: str):
        return self.describe(self.box(id))

    @route("GET", "/v2/sandboxes", "list")
    def list_sandboxes(self, request: Request):
        query = request.query("metadata", "state", "limit", "nextToken")
        require(int(query.get("limit", 100)) <= 100, "the limit is at most 100")
        labels = {unquote(key): unquote(value) for key, value in parse_qsl(query.get("metadata", ""))}
        states = query.get("state", "running,paused").split(",")
        records = [one for one in map(self.describe, self.live_boxes(labels)) if one["state"] in states]
        page, token = self.page(records, query.get("nextToken"), int(query.get("limit", 100)))
        return Reply(page, headers={"X-Next-Token": token} if token else {})

    @route("POST", "/v2/sandboxes/{}/connect", "renew")
    def connect(self, request: Request, id: str):
        body, box = request.json(timeout=int | None, memory=bool | None), self.box(id)
        was_paused = self.describe(box)["state"] == "paused"
        if was_paused:
            box.start()
            box.record |= {"token": secrets.token_hex(12), "started": time.time(), "is_paused": False}
        self.set_deadline(box, max(box.deadline or 0, time.time() + body.get("timeout", 300)))
        return Reply(self.access(box), 201 if was_paused else 200)

    @route("POST", "/sandboxes/{}/timeout", "timeout")
    def timeout(self, request: Request, id: str):
        self.set_deadline(self.box(id), time.time() + request.json(timeout=int)["timeout"])
        return Reply(status=204)

    @route("POST", "/sandboxes/{}/pause", "pause")
    def pause(self, request: Request, id: str):
        body, box = request.json(memory=bool | None, requireHealthyGuest=bool | None), self.box(id)
        if self.describe(box)["state"] == "paused":
            raise Refusal(409, "", "the sandbox is already paused")
        box.record["is_paused"], box.deadline = True, None
        if not body.get("memory", True):
            box.stop()
        return Reply(status=204)

    @route("PUT", "/sandboxes/{}/network", "network")
    def set_network(self, request: Request, id: str):
        if self.describe(box := self.box(id))["state"] == "paused":
            raise Refusal(409, "", "the sandbox is not running")
        box.record["policies"].append(check_network(json.loads(request.body)))
        return Reply(status=204)

    @route("DELETE", "/sandboxes/{}", "delete")
    def kill(self, request: Request, id: str):
        self.box(id).destroy()
        return Reply(status=204)

    @staticmethod
    def unframe(request: Request, **fields: object) -> dict:
        require(request.headers.get("Content-Type") == "application/connect+json", "not a Connect stream")
        require(request.body[:5] == struct.pack(">BI", 0, len(request.body) - 5), "not one frame")
        return checked(json.loads(request.body[5:]), **fields)

    @staticmethod
    def select(request: Request, body: dict) -> Process:
        """A pid also finds one that has ended. envd's search by tag stops at the first other tag."""
        selector = checked(body["process"], pid=int | None, tag=str | None)
        require(len(selector) == 1, "give a pid or a tag")
        for process in list(request.box.processes.values()):
            if selector in ({"pid": process.pid}, None if process.has_ended else {"tag": process.tag}):
                return process
            if "tag" in selector and process.tag and not process.has_ended:
                break
        raise Refusal(404, "not_found", "process not found")

    def events(self, box: Box, process: Process, position: int):
        yield frame({"event": {"start": {"pid": process.pid}}}) + frame({"event": {"keepalive": {}}})
        for _, name, data in process.follow(position):
            name = name if process.terminal is None else "pty"
            # Line 0 is the helper's greeting. With the command's first output, a test knows what came before.
            is_cut = b"hs:o:1:" in data and self.take_fault("stream", "cut")
            yield frame({"event": {"data": {name: base64.b64encode(data).decode()}}})
            if is_cut:
                raise HangUp
        if box.state != "running":
            raise HangUp
        end = {"exited": True, "exitCode": process.status, "status": f"exit status {process.status}"}
        if process.status < 0:
            end = {"exitCode": -1, "status": "signal: killed"}
        yield frame({"event": {"end": {name: value for name, value in end.items() if value}}}) + frame({}, 2)

    @route("POST", "/process.Process/Start", "run")
    def start(self, request: Request):
        body = self.unframe(request, process=dict, stdin=bool | None, tag=str | None, pty=dict | None)
        config = checked(body["process"], cmd=str, args=list | None, envs=dict | None, cwd=str | None)
        user = base64.b64decode(request.headers.get("Authorization", "").removeprefix("Basic "))
        request.box.record["root_runs"] += user == b"root:"
        process = request.box.spawn(
            [config["cmd"], *config.get("args", [])],
            config.get("envs"),
            config.get("cwd"),
            stdin=body.get("stdin", True),
            timeout=int(request.headers.get("Connect-Timeout-Ms", 0)) / 1000 or None,
            terminal=size_of(body["pty"]) if "pty" in body else None,
        )
        process.pid, process.tag = next(self.pids), body.get("tag")
        request.box.processes[process.pid] = process
        return stream(self.events(request.box, process, 0))

    @route("POST", "/process.Process/List", "find")
    def list_processes(self, request: Request):
        request.json()
        live = [process for process in list(request.box.processes.values()) if not process.has_ended]
        listed = [{"pid": one.pid, "config": {}} | ({"tag": one.tag} if one.tag else {}) for one in live]
        return {"processes": listed} if listed else {}

    @route("POST", "/process.Process/Connect", "stream")
    def reattach(self, request: Request):
        body = self.unframe(request, process=dict)
        try:
            process = self.select(request, body)
        except Refusal as refusal:
            return stream([frame({"error": self.error_body(refusal)}, 2)])
        position, request.box.record["reattached"] = len(process.log), True
        return stream(self.events(request.box, process, position))

    @route("POST", "/process.Process/SendInput", "stdin")
    def send_input(self, request: Request):
        process = self.select(request, body := request.json(process=dict, input=dict))
        name = "stdin" if process.terminal is None else "pty"
        if not process.write(base64.b64decode(checked(body["input"], **{name: str})[name])):
            raise Refusal(500, "internal", "error writing to stdin")
        return {}

    @route("POST", "/process.Process/CloseStdin", "stdin")
    def close_stdin(self, request: Request):
        process = self.select(request, request.json(process=dict))
        require(process.terminal is None, "a terminal's input cannot be closed")
        process.write(b"", close=True)
        return {}

    @route("POST", "/process.Process/Update", "resize")
    def update(self, request: Request):
        self.select(request, body := request.json(process=dict, pty=dict)).resize(*size_of(body["pty"]))
        return {}

    @route("POST", "/process.Process/SendSignal", "signal")
    def send_signal(self, request: Request):
        process = self.select(request, body := request.json(process=dict, signal=str))
        process.signal({"SIGNAL_SIGKILL": signal.SIGKILL, "SIGNAL_SIGTERM": signal.SIGTERM}[body["signal"]])
        return {}


if __name__ == "__main__":
    E2b.main()
