"""E2B's API and envd, as the SDK's generated clients describe them; and CubeSandbox, after its CubeAPI."""

import base64
import json
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote

from tests.backends.standins.server import StandIn, Status

_COMMON = (
    ("GET /v2/sandboxes", "listing"),
    (r"POST /sandboxes/(\w+)/timeout", "renew"),
    (r"POST /sandboxes/(\w+)/pause", "pause"),
    (r"GET /sandboxes/(\w+)", "detail"),
    (r"DELETE /sandboxes/(\w+)", "kill"),
    (r"POST /sandboxes/(\w+)/snapshots", "snapshot"),
    ("GET /snapshots", "snapshots"),
    (r"DELETE /templates/(\w+)", "delete_snapshot"),
    ("GET /health", "health"),
    ("POST /files", "upload"),
    (r"POST /process\.Process/Start", "start"),
)


def _envelope(message, flags=0):
    data = json.dumps(message).encode()
    return bytes([flags]) + len(data).to_bytes(4) + data


class E2B(StandIn):
    backend, runs, creates = "e2b", "Process/Start", "POST (/v2)?/sandboxes$"
    full = Status(
        429, {"code": 429, "message": "you have reached the maximum number of concurrent sandboxes"}
    )
    routes = (
        ("POST /v2/sandboxes", "create"),
        (r"POST /v2/sandboxes/(\w+)/connect", "connect"),
        (r"PUT /sandboxes/(\w+)/network", "restrict"),
        *_COMMON,
    )

    def env(self):
        return {"E2B_API_KEY": self.key, "E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url}

    def create(self, request):
        self._authorise(request)
        body = request.json()
        if body["templateID"] not in ("base", "coding", *self.saved):
            raise Status(404, {"code": 404, "message": f"template '{body['templateID']}' not found"})
        snapshot = body["templateID"] if body["templateID"] in self.saved else None
        box = self.add(body.get("metadata", {}), body.get("timeout", 15), made_with=body, snapshot=snapshot)
        box.network = body.get("network", {})
        request.reply(self._describe(box) | {"trafficAccessToken": f"traffic-{box.token}"}, 201)

    def connect(self, request, name):
        box = self._box(request, name)
        if box.state == "paused":
            box.state, box.started = "running", time.time()
        box.ends = max(box.ends, self._end(box, request.json().get("timeout", 300)))
        request.reply(self._describe(box))

    def listing(self, request):
        self._authorise(request)
        wanted = {
            unquote(name): unquote(value) for name, value in parse_qsl(request.query.get("metadata", ""))
        }
        found = [box for box in self.live() if wanted.items() <= box.labels.items()]
        start = int(request.query.get("nextToken", 0))
        more = {"X_Next_Token": start + 100} if start + 100 < len(found) else {}
        request.reply([self._listed(box) for box in found[start : start + 100]], **more)

    def detail(self, request, name):
        request.reply(self._listed(self._box(request, name)))

    def renew(self, request, name):
        box = self._box(request, name, "running")
        box.ends = self._end(box, request.json()["timeout"])
        request.reply(code=204)

    def restrict(self, request, name):
        self._box(request, name, "running").network = request.json()
        request.reply(code=204)

    def pause(self, request, name):
        self._box(request, name).state = "paused"
        request.reply(code=204)

    def kill(self, request, name):
        self.remove(self._box(request, name).id)
        request.reply(code=204)

    def snapshot(self, request, name):
        saved = self.save(self._box(request, name, "running"), request.json()["name"])
        saved.memory = request.json().get("memory", True)
        request.reply(self._named(saved), 201)

    def snapshots(self, request):
        self._authorise(request)
        request.reply([self._named(saved) for saved in list(self.saved.values())])

    def delete_snapshot(self, request, name):
        self._authorise(request)
        if self.in_use(name):
            raise Status(409, {"code": 409, "message": "a sandbox is using it"})
        if not self.saved.pop(name, None):
            raise Status(404, {"code": 404, "message": "template not found"})
        request.reply(code=204)

    def health(self, request):
        self._inside(request)
        request.reply(code=204)

    def upload(self, request):
        path, multipart = request.query["path"], request.headers.get_content_maintype() == "multipart"
        self._inside(request).machine.write(path, request.parts()["file"] if multipart else request.body)
        request.reply([{"name": path.rpartition("/")[2], "type": "file", "path": path}])

    def start(self, request):
        """A timeout ends only the shell, a disconnect ends nothing, and the stream waits for the pipe."""
        config = json.loads(request.body[5:])["process"]
        seconds = int(request.headers.get("Connect-Timeout-Ms", 0)) / 1000
        as_root = request.headers.get("Authorization") == "Basic " + base64.b64encode(b"root:").decode()
        argv = [config["cmd"], *config["args"]]
        process = self._inside(request).machine.start(
            argv, config.get("envs", {}), seconds, cwd=config.get("cwd"), as_root=as_root
        )

        def events():
            yield _envelope({"event": {"start": {"pid": 1000}}})
            for data in process:
                yield _envelope({"event": {"data": {"stdout": base64.b64encode(data).decode()}}})
            if process.status is None:
                raise ConnectionError
            end = {"exitCode": max(process.status, -1), "exited": process.status >= 0, "status": "exited"}
            yield _envelope({"event": {"end": end}})
            yield _envelope({}, 2)

        request.stream("application/connect+json", events())

    def _end(self, box, seconds):
        """The plan's limit cuts a renewal short without a word."""
        return min(time.time() + seconds, box.started + self.longest_run)

    def _named(self, saved):
        return {"snapshotID": saved.id, "names": [f"project/{saved.name}:default"]}

    def _authorise(self, request):
        if request.headers.get("X-API-Key") != self.key:
            raise Status(401, {"code": 401, "message": f"Invalid API key {request.headers.get('X-API-Key')}"})

    def _box(self, request, name, state=None):
        self._authorise(request)
        if name not in self.boxes or state not in (None, self.boxes[name].state):
            raise Status(404, {"code": 404, "message": f"sandbox {name} not found"})
        return self.boxes[name]

    def _inside(self, request):
        box = self.boxes.get(self._addressee(request))
        if box is None or box.state != "running":
            raise Status(502, {"code": 502, "message": "The sandbox was not found"})
        assert "X-API-Key" not in request.headers, "the key was sent into the sandbox"
        if request.headers.get("X-Access-Token") != box.token:
            raise Status(401, {"code": 401, "message": "unauthorized access"})
        return box

    def _addressee(self, request):
        return request.headers.get("E2b-Sandbox-Id")

    def _describe(self, box):
        known = {"templateID": "base", "sandboxID": box.id, "clientID": "c", "envdVersion": "0.6.4"}
        return known | {"envdAccessToken": box.token, "domain": "sandboxes.invalid"}

    def _listed(self, box):
        end = datetime.fromtimestamp(box.ends, UTC).isoformat()
        sizes = {"cpuCount": 2, "memoryMB": 512, "diskSizeMB": 1024, "pausedRetentionSeconds": None}
        times = {"startedAt": end, "endAt": end, "expiresAt": None}
        return self._describe(box) | sizes | times | {"state": box.state, "metadata": box.labels}


class Cube(E2B):
    """No `/v2` but for the list, which is cut before it is filtered and has no next page."""

    backend = "cube"
    full = Status(500, {"code": 500, "message": "CubeMaster returned error code 130597: no more resource"})
    routes = (("POST /sandboxes", "create"), (r"POST /sandboxes/(\w+)/connect", "connect"), *_COMMON)

    def env(self):
        proxy = {"CUBE_PROXY_NODE_IP": "127.0.0.1", "CUBE_PROXY_PORT_HTTP": self.url.rpartition(":")[2]}
        return {"CUBE_API_KEY": self.key, "CUBE_API_URL": self.url, "CUBE_TEMPLATE_ID": "coding", **proxy}

    def listing(self, request):
        self._authorise(request)
        wanted = dict(parse_qsl(request.query.get("metadata", "")))
        first = self.live()[: int(request.query.get("limit", 100))]
        request.reply([self._listed(box) for box in first if wanted.items() <= box.labels.items()])

    def _inside(self, request):
        """The proxy wants the token that only the answer to the creation has."""
        box = super()._inside(request)
        private = box.made_with.get("network", {}).get("allowPublicTraffic") is False
        if private and request.headers.get("E2B-Traffic-Access-Token") != f"traffic-{box.token}":
            raise Status(403, {"error": "forbidden"})
        return box

    def _addressee(self, request):
        return request.headers["Host"].partition(".")[0].removeprefix("49983-")
