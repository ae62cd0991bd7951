"""A stand-in for Make. It interprets the blueprints that it is given, and really runs the code.

It prints its port. Under /test/ a test reads its state, edits a scenario, and plans faults.
"""

import base64
import json
import re
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlparse

TOKEN = "Token c0ffee00-1111-4222-8333-ca4a7ca4a7ca"
TEAM, PAGE = 7, 10
GMAIL = 500

state = {
    # Enough of each that ours are on a second page.
    "scenarios": {id: {"id": id, "name": f"Other {id}", "usedPackages": ["slack"]} for id in range(1, 13)},
    "connections": [{"id": id, "accountName": "slack"} for id in range(1, 13)],
    "requests": [],
    "runs": [],
    "mail": [],
    "drive": {},
    "drive_is_full": False,
    "faults": [],
    # How many more calls are over the rate limit. Make names no pause.
    "throttled_calls": 0,
    "delay": 0,
    "key": None,
}
executions = {}


class Refused(Exception):
    pass


def require(condition, message, status=400):
    if not condition:
        raise Refused(status, message)


def evaluate(template, outputs):
    whole = re.fullmatch(r"\{\{(?:(\w+)\()?(\d+)((?:\.\w+)+)(?:; \"base64\")?\)?\}\}", str(template))
    if not whole:
        return template
    value = outputs.get(int(whole[2]))
    for key in whole[3].split(".")[1:]:
        value = value.get(key) if isinstance(value, dict) else None
    convert = {"toBinary": base64.b64decode, "base64": lambda data: base64.b64encode(data).decode()}
    return convert[whole[1]](value) if whole[1] and value is not None else value


def run_code(language, code, seconds):
    # As in a notebook kernel, JavaScript is evaluated by a process that is not its own.
    argv = {"python": [sys.executable, "-"], "javascript": ["node", "-e", "eval(fs.readFileSync(0, 'utf8'))"]}
    ran = subprocess.run(argv[language], input=code, capture_output=True, text=True, timeout=seconds)
    return {"stdout": ran.stdout.splitlines(keepends=True), "stderr": ran.stderr.splitlines(keepends=True)}


def e2b(module, fields):
    require(module["version"] == 0 and fields["code"] and fields["timeoutSeconds"], "missing required field")
    require(module["parameters"].get("account"), "401: authorization header is missing")
    require(state["key"].startswith("e2b_"), "401: authorization header is malformed")
    return {"logs": run_code(fields["execLanguage"], fields["code"], fields["timeoutSeconds"])}


def runner(_, fields):
    body = json.loads(fields["jsonStringBodyContent"])
    logs = run_code(body["language"], body["code"], body["timeoutMs"] / 1000)
    return {"data": {"ok": True, "artifacts": [fields["url"]], **{key: "".join(logs[key]) for key in logs}}}


def drive_api(_, fields):
    if fields["method"] == "PATCH":
        id = fields["url"].removeprefix("/v3/files/")
        require(id in state["drive"], "404: no such file")
        state["drive"][id].update(json.loads(fields["body"]))
        return {"body": {"id": id}}
    require(fields["url"] == "/v3/files", "404: no such path")
    if fields["method"] == "POST":
        id = f"file{len(state['drive'])}"
        state["drive"][id] = {"id": id, "content": "", **json.loads(fields["body"])}
        return {"body": {"id": id}}
    qs = {pair["key"]: pair["value"] for pair in fields["qs"]}
    parent, name = re.fullmatch(
        r"'(\w+)' in parents(?: and name='((?:[^'\\]|\\.)*)')? and trashed=false", qs["q"]
    ).groups()
    name = name and re.sub(r"\\(.)", r"\1", name)
    files = [
        file
        for file in state["drive"].values()
        if file["parents"] == [parent] and name in (None, file["name"])
    ]
    start = int(qs.get("pageToken", 0))
    more = {"nextPageToken": str(start + 1)} if start + 1 < len(files) else {}
    return {"body": {"files": files[start : start + 1], **more}}


def drive_write(_, fields):
    require(not state["drive_is_full"], "403: the storage quota has been exceeded")
    state["drive"][fields["file"]].update(name=fields["filename"], content=fields["data"].decode())
    return {"id": fields["file"]}


def gmail(_, fields):
    state["mail"].append(fields)
    return {
        "body": {"messages": [{"id": "m1"}, {"id": "m2"}]} if fields["method"] == "GET" else {"id": "sent"}
    }


MODULES = {
    "e2b:RunE2BSandbox": e2b,
    "http:MakeRequest": runner,
    "google-drive:makeApiCall": drive_api,
    "google-drive:updateAFile": drive_write,
    "google-drive:getAFile": lambda _, fields: {"data": state["drive"][fields["file"]]["content"].encode()},
    "google-email:makeAnApiCall": gmail,
}


def execute(id, scenario, data):
    time.sleep(state["delay"])
    start, middle, end = scenario["blueprint"]["flow"]
    outputs = {start["id"]: data}
    try:
        fields = {key: evaluate(value, outputs) for key, value in middle["mapper"].items()}
        outputs[middle["id"]] = MODULES[middle["module"]](middle, fields)
        executions[id] = {"status": "SUCCESS", "outputs": {"data": evaluate(end["mapper"]["data"], outputs)}}
    except (Refused, subprocess.TimeoutExpired) as error:
        message = error.args[1] if isinstance(error, Refused) else "the sandbox timed out"
        executions[id] = {"status": "ERROR", "error": {"name": "RuntimeError", "message": message}}


def store(scenario, body):
    blueprint = json.loads(body["blueprint"])
    require(blueprint["name"] and blueprint["metadata"] and body["metadata"]["input_spec"], "incomplete")
    app = blueprint["flow"][1]["module"].split(":")[0]
    require(app == "http" or blueprint["flow"][1]["parameters"].get("__IMTCONN__"), "connection not found")
    scenario.update(name=blueprint["name"], blueprint=blueprint, usedPackages=[app])
    state["scenarios"][scenario["id"]] = scenario
    return {"scenario": scenario}


def on_scenario(scenario, method, action, body):
    if (method, action) == ("POST", "/run"):
        names = {field["name"] for field in scenario["interface"]["input"]}
        require(scenario["isActive"] and set(body["data"]) <= names, "not activated, or unknown input")
        # A caller that waited would be cut off after 40 s, with the run still going.
        require(not body["responsive"], "timeout", 408)
        fault = state["faults"].pop(0) if state["faults"] else None
        require(fault != "busy", "Scenario is already being executed", 422)
        require(fault != "throttled", "Too many requests", 429)
        state["runs"].append(body["data"])
        id = f"run{len(state['runs'])}"
        threading.Thread(target=execute, args=(id, scenario, body["data"])).start()
        require(fault != "lost", "Bad gateway", 502)
        return {"executionId": id}
    if method == "GET" and action.startswith("/executions/"):
        require(action.split("/")[2] in executions, "Not found", 404)
        return executions[action.split("/")[2]]
    if method == "POST" and action in ("/start", "/stop"):
        require(
            scenario["isActive"] != (action == "/start"),
            "Scenario is already running" if scenario["isActive"] else "Scenario is not running",
            422,
        )
        scenario["isActive"] = action == "/start"
    elif (method, action) == ("PATCH", "/interface"):
        scenario["interface"] = body["interface"]
    elif (method, action) == ("PATCH", ""):
        return store(scenario, body)
    else:
        require(method == "GET" and action in ("", "/blueprint", "/interface"), "Not found", 404)
    return {
        "scenario": scenario,
        "interface": scenario["interface"],
        "response": {"blueprint": scenario["blueprint"]},
    }


def answer(method, path, query, body):
    if state["throttled_calls"]:
        state["throttled_calls"] -= 1
        raise Refused(429, "Requests limit for organization exceeded, please try again later.")
    if found := re.fullmatch(r"/scenarios/(\d+)(.*)", path):
        return on_scenario(state["scenarios"][int(found[1])], method, found[2], body)
    if method == "GET" and path in ("/scenarios", "/connections"):
        require(query["teamId"] == str(TEAM), "Access denied", 403)
        items = state[path[1:]]
        items, offset = (
            list(items.values() if isinstance(items, dict) else items),
            int(query.get("pg[offset]", 0)),
        )
        return {path[1:]: items[offset : offset + PAGE]}
    if (method, path) == ("POST", "/scenarios"):
        require(body["teamId"] == TEAM and json.loads(body["scheduling"]) == {"type": "on-demand"}, "invalid")
        blank = {"isActive": False, "interface": {"input": None, "output": None}}
        return store({"id": 100 + len(state["scenarios"]), **blank}, body)
    if (method, path) == ("POST", "/credential-requests/actions/create"):
        require(
            body["credentials"] == [{"appName": "e2b", "appVersion": 0, "appModules": ["RunE2BSandbox"]}],
            "invalid",
        )
        state["requests"].append(body)
        return {"request": {"id": "request1"}, "publicUri": "https://make.invalid/enter-the-key"}
    if (method, path) == ("POST", "/connections/42/set-data"):
        state["key"] = body["apiKey"]
        return {"changed": True}
    fixed = {
        ("POST", "/connections/42/test"): {"verified": True},
        ("GET", "/credential-requests/apps/e2b/0/modules-with-credentials"): {
            "appModules": [{"type": "account:e2b"}]
        },
        ("GET", "/credential-requests/requests/request1/detail"): {
            "requestDetail": {"credentials": [{"state": "pending"}]}
        },
    }
    require((method, path) in fixed, "Not found", 404)
    return fixed[method, path]


def steer(body):
    if "key" in body and state["key"] is None:
        state["connections"].append({"id": 42, "accountName": "e2b"})
    edit = body.pop("edit", None)
    for scenario in state["scenarios"].values():
        if edit and scenario["usedPackages"] == ["e2b"]:
            middle = scenario["blueprint"]["flow"][1]
            middle["id"] += 2 * (edit == "renumber")
            middle["note"] = "the user's own"
            del middle["parameters"]["__IMTCONN__" if edit == "renumber" else "account"]
    state.update(body)
    return state


class Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        url = urlparse(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        try:
            if url.path == "/test/":
                status, reply = 200, steer(body)
            else:
                require(self.headers["Authorization"] == TOKEN, f"Bad {self.headers['Authorization']}", 401)
                require(url.path.startswith("/api/v2/") and self.headers["User-Agent"], "Not found", 404)
                query = {key: values[0] for key, values in parse_qs(url.query).items()}
                status, reply = 200, answer(self.command, url.path[len("/api/v2") :], query, body)
        except Refused as refusal:
            status, reply = refusal.args[0], {"message": refusal.args[1]}
        except (KeyError, TypeError) as error:
            status, reply = 400, {"message": "Validation failed", "detail": repr(error), "code": "SC400"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = do_PATCH = handle_any

    def log_message(self, *_):
        pass


mapper = {"url": "{{2.path}}", "method": "{{2.method}}", "qs": "{{2.qs}}", "body": "{{2.body}}"}
flow = [
    {"id": 2},
    {"id": 3, "module": "google-email:makeAnApiCall", "mapper": mapper},
    {"mapper": {"data": "{{3.body}}"}},
]
inputs = [{"name": name} for name in ("path", "method", "header", "qs", "body")]
state["scenarios"][GMAIL] = {"id": GMAIL, "name": "Gmail", "usedPackages": ["google-email"], "isActive": True}
state["scenarios"][GMAIL].update(blueprint={"flow": flow}, interface={"input": inputs})
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
