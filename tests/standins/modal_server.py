"""Modal's control plane and command router, over the protobuf descriptors of Modal's own SDK."""

import asyncio
import base64
import json
import re
import secrets
import shutil
import socket
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

from common import KEY, UNKNOWN_IMAGE, HangUp, Refusal, StandIn, Violation, require, require_targets
from google.protobuf import json_format, message_factory
from google.protobuf.unknown_fields import UnknownFieldSet
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.encoding.base import StatusDetailsCodecBase
from grpclib.server import Server
from modal_proto import api_pb2 as api
from modal_proto import task_command_router_pb2 as router

TOKEN_ID = "ak-standin"
APP_ID = "ap-standin"
BUILDER = "2025.06"
GPUS = {"T4", "L4", "A10", "L40S", "A100-40GB", "A100-80GB", "H100", "H200", "B200"}
OPERATIONS = {
    "SandboxCreate": "create",
    "SandboxCreateV2": "create",
    "SandboxSetOutboundPolicy": "network",
    "SandboxSetOutboundPolicyV2": "network",
    "TaskExecStart": "run",
    "SandboxListPage": "list",
    "TaskSnapshotFilesystem": "snapshot",
}
STATUSES = {
    400: Status.INVALID_ARGUMENT,
    401: Status.UNAUTHENTICATED,
    402: Status.RESOURCE_EXHAUSTED,
    404: Status.NOT_FOUND,
    409: Status.FAILED_PRECONDITION,
    429: Status.RESOURCE_EXHAUSTED,
    502: Status.UNAVAILABLE,
    503: Status.UNAVAILABLE,
}
Result = api.GenericResult


def jwt(subject: str) -> str:
    claims = json.dumps({"sub": subject, "exp": int(time.time()) + 86400}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.{secrets.token_hex(8)}"


def require_known_fields(message) -> None:
    """Protobuf sets aside a field of the wrong number or type, and would let it pass."""
    require(not len(UnknownFieldSet(message)), f"unknown fields in {message.DESCRIPTOR.name}")
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for inner in value if field.is_repeated else [value]:
                require_known_fields(inner)


def check_network(policy) -> dict:
    kinds = [route.ListFields()[0][0].name for route in policy.routes]
    require(kinds[-1:] == ["any"] and kinds.count("any") == 1, "the last route, and no other, must be `any`")
    for route in policy.routes[:-1]:
        require(route.tls.domains or route.ip.cidrs, "a route is empty")
        require_targets(route.tls.domains, route.ip.cidrs)
    return json_format.MessageToDict(policy)


def new_listener() -> socket.socket:
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    return listener


class Details(StatusDetailsCodecBase):
    def encode(self, status, message, details):
        encoded = api.RPCStatus(code=status.value, message=message)
        for detail in details:
            encoded.details.add().Pack(detail, type_url_prefix="type.modal.com/")
        return encoded.SerializeToString()

    def decode(self, status, message, data):
        raise NotImplementedError


class Modal(StandIn):
    """A method named after an RPC answers it."""

    refusals = StandIn.refusals | {
        "quota": Refusal(402, "quota", "the workspace has reached its spend limit")
    }

    def __init__(self, folder):
        super().__init__(folder)
        self.auth_token = jwt("workspace")
        self.router_tokens = {}
        self.has_app = False
        self.images = {}
        self.snapshots = {}
        self.warning = ""
        self.is_booting = False
        # While sandboxes boot, their router is at this port, which refuses connections.
        self.late_listener = new_listener()

    def variables(self):
        token = {"MODAL_TOKEN_ID": TOKEN_ID, "MODAL_TOKEN_SECRET": KEY}
        return {"MODAL_SERVER_URL": self.url, **token}

    def control(self, order):
        if order.get("is_booting") is False:
            asyncio.run_coroutine_threadsafe(self.serve(self.late_listener), self.loop).result()
        return super().control(order) | {
            "snapshot_ttls": list(self.snapshots.values()),
            "proxy": self.proxy_url,
        }

    # The transport.

    def listen(self):
        self.loop, self.threads = asyncio.new_event_loop(), ThreadPoolExecutor(512)
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(self.serve(new_listener()), self.loop).result()

    def listen_with_tls(self):
        """From now on the router and the proxy lead here too."""
        context, certificate = self.new_certificate()
        context.set_alpn_protocols(["h2"])
        asyncio.run_coroutine_threadsafe(self.serve(new_listener(), context), self.loop).result()
        self.tls = {"url": self.url, "ca_file": certificate}

    async def serve(self, listener, tls=None):
        self.port = listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.server = Server([self], status_details_codec=Details())
        await self.server.start(sock=listener, ssl=tls)
        self.proxy = await asyncio.start_server(self.tunnel, "127.0.0.1", 0)
        self.proxy_url = f"http://127.0.0.1:{self.proxy.sockets[0].getsockname()[1]}"

    async def tunnel(self, reader, writer):
        """A proxy that leads to this stand-in alone."""

        async def copy(source, sink):
            while data := await source.read(1 << 16):
                sink.write(data)
                await sink.drain()
            sink.close()

        if not (await reader.readuntil(b"\r\n\r\n")).startswith(b"CONNECT 127.0.0.1:%d " % self.port):
            return writer.close()
        self.proxied += 1
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    def __mapping__(self):
        services = [*api.DESCRIPTOR.services_by_name.values(), *router.DESCRIPTOR.services_by_name.values()]
        return {
            f"/{service.full_name}/{method.name}": Handler(
                lambda stream, method=method: self.answer(method, stream),
                Cardinality.UNARY_STREAM if method.server_streaming else Cardinality.UNARY_UNARY,
                *map(message_factory.GetMessageClass, [method.input_type, method.output_type]),
            )
            for service in services
            for method in service.methods
        }

    async def answer(self, method, stream):
        request, reply_type = await stream.recv_message(), message_factory.GetMessageClass(method.output_type)

        def in_thread(task, *args):
            return self.loop.run_in_executor(self.threads, task, *args)

        try:
            replies = await in_thread(self.handle, method, request, stream.metadata)
            if method.server_streaming:
                while (reply := await in_thread(next, replies, None)) is not None:
                    await stream.send_message(reply_type(**reply))
            else:
                await stream.send_message(reply_type(**replies or {}))
            warning = {"x-modal-warning": quote(self.warning)} if self.warning else {}
            await stream.send_trailing_metadata(metadata=warning)
        except HangUp:
            await stream.cancel()
        except Refusal as refusal:
            if isinstance(refusal, Violation):
                self.violations.append(f"{method.name}: {refusal.message}")
            pause = float(refusal.headers.get("Retry-After", 0.1))
            details = [api.RPCRetryPolicy(retry_after_secs=pause)] if refusal.status == 429 else None
            raise GRPCError(STATUSES[refusal.status], refusal.message, details) from None

    def handle(self, method, request, metadata):
        operation = OPERATIONS.get(method.name, method.name)
        self.enter(operation)
        require(hasattr(self, method.name), "this stand-in has no such call")
        require_known_fields(request)
        if method.containing_service.name == "TaskCommandRouter":
            arguments = [request, self.admit_to_router(request, metadata)]
        else:
            self.admit(method, metadata)
            arguments = [request]
        try:
            reply = getattr(self, method.name)(*arguments)
        except Refusal:
            raise
        except Exception:
            raise Violation(traceback.format_exc()) from None
        if self.take_fault(operation, "lose_reply"):
            raise HangUp
        return reply

    def admit(self, method, metadata):
        require(metadata.get("x-modal-client-type") == "1", "unknown client type")
        require(metadata.get("x-modal-client-version") == "1.7.1", "unknown client version")
        if not re.fullmatch(r"3\.\d+\.\d+", metadata.get("x-modal-python-version", "")):
            raise Violation("Missing x-modal-python-version header", 409)
        require(metadata.get("x-modal-host") == "127.0.0.1", "wrong host")
        require(method.server_streaming or metadata.get("x-idempotency-key"), "no idempotency key")
        if (metadata.get("x-modal-token-id"), metadata.get("x-modal-token-secret")) != (TOKEN_ID, KEY):
            raise Refusal(401, "", f"Token secret {metadata.get('x-modal-token-secret')} is not valid")
        if method.name.endswith(("V2", "ListPage", "SandboxGetCommandRouterAccess")):
            require(metadata.get("x-modal-auth-token") == self.auth_token, "no auth token")

    def admit_to_router(self, request, metadata):
        require("x-modal-token-secret" not in metadata, "the account's token was sent to a router")
        box = self.box_of_task(request.task_id)
        if self.router_tokens.get(metadata.get("authorization")) is not box:
            raise Refusal(401, "", "the router token has expired")
        if box.state != "running":
            raise Refusal(404, "", "task not found")
        box.live_for(box.record["idle_timeout"] or box.record["timeout"])
        return box

    # Accounts and images.

    def TokenInfoGet(self, _):
        return {"token_id": TOKEN_ID, "workspace_name": "standin"}

    def AuthTokenGet(self, _):
        return {"token": self.auth_token}

    def AppGetOrCreate(self, request):
        require(request.app_name and not request.environment_name, "wrong app or environment")
        self.has_app |= request.object_creation_type == api.OBJECT_CREATION_TYPE_CREATE_IF_MISSING
        if not self.has_app:
            raise Refusal(404, "", "no such app")
        return {"app_id": APP_ID}

    def EnvironmentGetOrCreate(self, _):
        metadata = {"name": "main", "settings": {"image_builder_version": BUILDER}}
        return {"environment_id": "en-standin", "metadata": metadata}

    def ImageGetOrCreate(self, request):
        require((request.app_id, request.builder_version) == (APP_ID, BUILDER), "wrong app or builder")
        require(request.namespace == api.DEPLOYMENT_NAMESPACE_WORKSPACE, "wrong namespace")
        require(request.image.dockerfile_commands[0].startswith("FROM "), "no FROM")
        id = f"im-{secrets.token_hex(11)}"
        self.images[id] = request.image.dockerfile_commands[0].removeprefix("FROM ")
        return {"image_id": id}

    def ImageJoinStreaming(self, request):
        """The first stream ends before the build does."""
        require(request.image_id in self.images and request.timeout > 0, "no such image, or no timeout")
        if request.last_entry_id != "1":
            yield {"entry_id": "1", "task_logs": [{"data": "Copying blob\n"}]}
        elif self.images[request.image_id] == UNKNOWN_IMAGE:
            yield {"result": {"status": Result.GENERIC_STATUS_FAILURE, "exception": "manifest unknown"}}
        else:
            yield {"result": {"status": Result.GENERIC_STATUS_SUCCESS}, "eof": True}

    def ImageFromId(self, request):
        if request.image_id not in self.images | self.snapshots:
            raise Refusal(404, "", "no such image")
        return {"image_id": request.image_id}

    def ImageDelete(self, request):
        self.ImageFromId(request)
        require(request.image_id in self.snapshots, "only snapshots are ours to delete")
        in_use = any(box.record["image_id"] == request.image_id for box in self.live_boxes())
        require(not in_use, "a running sandbox is built on this snapshot")
        del self.snapshots[request.image_id]
        shutil.rmtree(self.folder / request.image_id)

    # Sandboxes. An id of 22 characters after `sb-` is of the first generation.

    def create(self, request, id_bytes):
        definition, resources = request.definition, request.definition.resources
        require(request.app_id == APP_ID and 0 < definition.timeout_secs <= 86400, "wrong app or timeout")
        require(list(definition.entrypoint_args) == ["sleep", "infinity"], "it would exit at once")
        require(definition.network_access.network_access_type in (1, 2), "no network policy")
        self.ImageFromId(definition)
        gpu = resources.gpu_config
        if gpu.gpu_type and gpu.gpu_type not in GPUS:
            raise Refusal(400, "", f"unknown GPU type {gpu.gpu_type}")
        files = self.folder / definition.image_id if definition.image_id in self.snapshots else None
        labels = {tag.tag_name: tag.tag_value for tag in request.tags}
        policy = check_network(definition.outbound_policy) if definition.HasField("outbound_policy") else None
        record = {
            "policies": [policy],
            "created_at": time.time(),
            "image_id": definition.image_id,
            "image": self.images.get(definition.image_id),
            "timeout": definition.timeout_secs,
            "idle_timeout": definition.idle_timeout_secs,
            "milli_cpu": [resources.milli_cpu, resources.milli_cpu_max],
            "memory_mb": [resources.memory_mb, resources.memory_mb_max],
            "gpu": [gpu.gpu_type, gpu.count],
            "is_offline": definition.network_access.network_access_type == api.NetworkAccess.BLOCKED,
            "end": Result.GENERIC_STATUS_TIMEOUT,
        }
        require(not (policy and record["is_offline"]), "a blocked network takes no policy")
        with self.lock:
            box = self.new_box(labels, f"sb-{secrets.token_hex(id_bytes)}", files)
            box.record = record
        box.live_for(definition.idle_timeout_secs or definition.timeout_secs)
        return box

    def SandboxCreate(self, request):
        return {"sandbox_id": self.create(request, 11).id}

    def SandboxCreateV2(self, request):
        require(not request.definition.resources.gpu_config.gpu_type, "V2 sandboxes have no GPU")
        box = self.create(request, 13)
        return {"sandbox_id": box.id, "task_id": f"ta-{box.id}", "command_router_access": self.access(box)}

    def box(self, id, is_v2):
        require(id in self.boxes and (len(id) != 25) == is_v2, f"no sandbox {id} of this generation")
        return self.boxes[id]

    def box_of_task(self, task_id):
        require(task_id.startswith("ta-") and task_id[3:] in self.boxes, f"no task {task_id}")
        return self.boxes[task_id[3:]]

    def access(self, box):
        token = jwt(box.id)
        self.router_tokens[f"Bearer {token}"] = box
        late_url = f"http://127.0.0.1:{self.late_listener.getsockname()[1]}"
        return {"jwt": token, "url": late_url if self.is_booting else self.url}

    def SandboxGetTaskId(self, request, is_v2=False):
        """The first answer is that no machine has taken it yet."""
        box = self.box(request.sandbox_id, is_v2)
        was_asked, box.record["was_asked"] = box.record.get("was_asked"), True
        return {"task_id": f"ta-{box.id}"} if was_asked else {}

    def SandboxGetTaskIdV2(self, request):
        return self.SandboxGetTaskId(request, True)

    def TaskGetCommandRouterAccess(self, request):
        return self.access(self.box(self.box_of_task(request.task_id).id, False))

    def SandboxGetCommandRouterAccess(self, request):
        return self.access(self.box(request.sandbox_id, True))

    def SandboxWait(self, request, is_v2=False):
        box = self.box(request.sandbox_id, is_v2)
        return {"result": {"status": 0 if box.state == "running" else box.record["end"]}}

    def SandboxWaitV2(self, request):
        return self.SandboxWait(request, True)

    def SandboxSetOutboundPolicy(self, request, is_v2=False):
        box = self.box(request.sandbox_id, is_v2)
        require(not box.record["is_offline"], "a blocked network takes no policy")
        if box.state != "running":
            raise Refusal(409, "", "the sandbox has finished")
        box.record["policies"].append(check_network(request.outbound_policy))

    def SandboxSetOutboundPolicyV2(self, request):
        self.SandboxSetOutboundPolicy(request, True)

    def SandboxTerminate(self, request, is_v2=False):
        if (box := self.box(request.sandbox_id, is_v2)).state == "running":
            box.record["end"] = Result.GENERIC_STATUS_TERMINATED
            box.destroy()

    def SandboxTerminateV2(self, request):
        self.SandboxTerminate(request, True)

    def SandboxListPage(self, request):
        require(request.app_id == APP_ID, "wrong app")
        with self.lock:
            boxes = self.live_boxes({tag.tag_name: tag.tag_value for tag in request.tags})
        boxes, cursor = self.page(boxes, request.page_token)

        def info(box):
            tags = [{"tag_name": name, "tag_value": value} for name, value in box.labels.items()]
            times = {"created_at": box.record["created_at"], "timeout_secs": box.record["timeout"]}
            return {"id": box.id, "tags": tags, **times}

        return {"sandboxes": [{"sandbox": info(box)} for box in boxes], "next_page_token": cursor or ""}

    # The router.

    def TaskExecStart(self, request, box):
        """A second start with the same id starts nothing."""
        require(request.exec_id, "no exec id")
        if earlier := box.processes.get(request.exec_id):
            return require(earlier.request == request, "the exec id was used for another command")
        require(0 < sum(map(len, request.command_args)) <= 65536, "the arguments are too long")
        require((request.stdout_config, request.stderr_config) == (1, 1), "output would be discarded")
        env = {
            name: value for source in request.secret_sources for name, value in source.env.contents.items()
        }
        timeout = request.timeout_secs if request.HasField("timeout_secs") else None
        pty = request.pty_info
        require(
            not pty.enabled or (pty.pty_type, pty.no_terminate_on_idle_stdin) == (2, True), "not a shell's"
        )
        size = (pty.winsz_cols, pty.winsz_rows) if pty.enabled else None
        process = box.spawn(list(request.command_args), env, request.workdir or None, True, timeout, size)
        process.request, process.written = request, 0
        box.processes[request.exec_id] = process

    def process(self, request, box):
        require(request.exec_id in box.processes, "no such exec")
        return box.processes[request.exec_id]

    def TaskExecStdioRead(self, request, box):
        wanted, to_skip = ["stdout", "stderr"][request.file_descriptor], request.offset
        for _, stream, data in self.process(request, box).follow():
            if stream == wanted:
                data, to_skip = data[to_skip:], max(0, to_skip - len(data))
                if data and self.take_fault("stream", "cut"):
                    yield {"data": data[: len(data) // 2]}
                    raise HangUp
                if data:
                    yield {"data": data}

    def TaskExecStdinWrite(self, request, box):
        process = self.process(request, box)
        require(request.offset <= process.written, "the offset leaves a gap in stdin")
        data = request.data[process.written - request.offset :]
        process.written += len(data)
        if not process.write(data, request.eof):
            raise Refusal(409, "", "stdin is closed")

    def TaskExecWait(self, request, box):
        (process := self.process(request, box)).wait()
        exit = {"code": process.status} if process.status >= 0 else {"signal": -process.status}
        return exit | {"stop_reason": int(box.state != "running")}

    def TaskSnapshotFilesystem(self, request, box):
        require(
            request.snapshot_id and (request.ttl_seconds > 0 or request.ttl_seconds == -1), "bad id or ttl"
        )
        id = f"im-{request.snapshot_id.replace('-', '')}"
        box.copy_files(self.folder / id)
        self.snapshots[id] = request.ttl_seconds
        return {"image_id": id}


if __name__ == "__main__":
    Modal.main()
