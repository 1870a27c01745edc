"""An EC2 that keeps state and misbehaves on request. Its instances all live at 127.0.0.1."""

import base64
import re
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

LOSE_REPLY = "lose the reply"
_PAGE = 2


class Refusal(Exception):
    def __init__(self, code, status=400):
        self.code, self.status = code, status


@dataclass
class FakeInstance:
    id: str
    tags: dict
    request: dict = field(default_factory=dict)
    state: str = "running"
    # The states that it goes through, one each time it is listed. None is not listed.
    coming: list = field(default_factory=list)
    reason: str = ""


class FakeEc2:
    def __init__(self):
        self.instances, self.calls = {}, []
        # By action: a Refusal or LOSE_REPLY for each of its next calls.
        self.trouble = defaultdict(list)
        self.life, self.end_reason = ["pending", "running"], ""
        self.host_key, self.on_key, self.on_call = "", lambda key: None, lambda action: None
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.ec2 = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def alive(self):
        return [each.id for each in self.instances.values() if each.state != "terminated"]

    def add(self, tags, **fields):
        instance = FakeInstance(f"i-0abc{len(self.instances):013x}", tags, **fields)
        self.instances[instance.id] = instance
        return instance

    def answer(self, request):
        action = request["Action"]
        self.on_call(action)
        with self._lock:
            self.calls.append(action)
            trouble = self.trouble[action].pop(0) if self.trouble[action] else None
            if isinstance(trouble, Refusal):
                raise trouble
            body = getattr(self, action)(request)
        return None if trouble else f"<{action}Response>{body}</{action}Response>"

    def DescribeImages(self, request):
        return (
            "<imagesSet><item><blockDeviceMapping><item><deviceName>/dev/sda1</deviceName><ebs>"
            "<deleteOnTermination>false</deleteOnTermination></ebs></item></blockDeviceMapping>"
            "</item></imagesSet>"
        )

    def RunInstances(self, request):
        token = request["ClientToken"]
        same = [
            each for each in self.instances.values() if each.request.get("ClientToken") == token
        ]
        if same and same[0].request != request:
            raise Refusal("IdempotentParameterMismatch")
        instance = same[0] if same else self._start(request)
        return f"<instancesSet>{_xml(instance)}</instancesSet>"

    def _start(self, request):
        keys = (key for key in request if re.fullmatch(r"TagSpecification\.1\.Tag\.\d+\.Key", key))
        tags = {request[key]: request[key.replace("Key", "Value")] for key in keys}
        self.on_key(re.search(r"ssh-rsa \S+", base64.b64decode(request["UserData"]).decode())[0])
        return self.add(
            tags, request=request, state="pending", coming=list(self.life), reason=self.end_reason
        )

    def DescribeInstances(self, request):
        tag, value = request["Filter.1.Name"].removeprefix("tag:"), request["Filter.1.Value.1"]
        matching = [each for each in self.instances.values() if each.tags.get(tag) == value]
        start, items = int(request.get("NextToken", 0)), ""
        for each in matching[start : start + _PAGE]:
            if state := (each.coming.pop(0) if each.coming else each.state):
                each.state = state
                items += f"<item><instancesSet>{_xml(each)}</instancesSet></item>"
        more = f"<nextToken>{start + _PAGE}</nextToken>" if matching[start + _PAGE :] else ""
        return f"<reservationSet>{items}</reservationSet>{more}"

    def TerminateInstances(self, request):
        instance = self.instances.get(request["InstanceId.1"])
        if instance is None:
            raise Refusal("InvalidInstanceID.NotFound")
        if instance.state != "terminated":
            instance.state, instance.coming = "shutting-down", ["shutting-down", "terminated"]
            instance.reason = "Client.UserInitiatedShutdown"
        return "<instancesSet/>"

    def GetConsoleOutput(self, request):
        mark = "-----{} SSH HOST KEY KEYS-----\r\n"
        block = f"{mark.format('BEGIN')}{self.host_key} root@ip\r\n{mark.format('END')}"
        text = f"[    0.0] booting\r\n{block if self.host_key else ''}"
        return f"<output>{base64.b64encode(text.encode()).decode()}</output>"


def _xml(instance):
    tags = "".join(
        f"<item><key>{k}</key><value>{v}</value></item>" for k, v in instance.tags.items()
    )
    ended = instance.state in ("shutting-down", "terminated")
    return (
        f"<item><instanceId>{instance.id}</instanceId>"
        f"<instanceState><name>{instance.state}</name></instanceState>"
        "<placement><availabilityZone>us-east-1b</availabilityZone></placement>"
        + ("<ipAddress>127.0.0.1</ipAddress>" if instance.state == "running" else "")
        + (f"<stateReason><code>{instance.reason}</code></stateReason>" if ended else "")
        + f"<tagSet>{tags}</tagSet></item>"
    )


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        try:
            status, body = 200, self.server.ec2.answer(request)
        except Refusal as refusal:
            error = f"<Error><Code>{refusal.code}</Code><Message>As asked.</Message></Error>"
            status, body = refusal.status, f"<Response><Errors>{error}</Errors></Response>"
        if body is not None:
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass
