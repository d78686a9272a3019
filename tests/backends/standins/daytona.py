"""Daytona's API and toolbox, as the generated models of its SDK describe them."""

import json
import os
import time

from tests.backends.standins.server import StandIn, Status

_LISTED_AFTER_SECONDS = 0.3
_WHEN = "2030-01-01T00:00:00Z"


def _error(status, code, source="DAYTONA_API"):
    """The SDK chooses the exception by both `code` and `source`."""
    message = code.lower().replace("_", " ")
    return Status(status, {"code": code, "source": source, "message": message, "statusCode": status})


def _valid(policy):
    """It takes only IPv4 addresses, and names of two labels or more."""
    hosts = [*policy.get("allow_cidrs", ()), *policy.get("allow_domains", ())]
    if any("." not in host.removeprefix("*.") for host in hosts):
        raise _error(400, "BAD_REQUEST")
    return policy


class Daytona(StandIn):
    backend, runs, creates = "daytona", "/logs", "POST /sandboxes$"
    full = _error(429, "LIMIT_EXCEEDED")
    routes = (
        ("POST /sandboxes", "create"),
        ("POST /sandboxes/from-snapshot", "create"),
        (r"POST /sandboxes/(\w+)/snapshots", "snapshot"),
        ("GET /snapshots/search", "snapshots"),
        (r"(GET|DELETE) /snapshots/(\w+)", "one_snapshot"),
        ("GET /sandboxes", "listing"),
        ("GET /sandboxes/search", "search"),
        ("GET /sandboxes/batch-wait", "wait"),
        (r"GET /sandboxes/(\w+)", "detail"),
        (r"DELETE /sandboxes/(\w+)", "delete"),
        (r"POST /sandboxes/(\w+)/(pause|resume)", "change"),
        (r"POST /sandboxes/(\w+)/access-tokens?", "mint"),
        (r"PATCH /sandboxes/(\w+)/lifecycle-policy", "renew"),
        (r"(GET|PUT) /sandboxes/(\w+)/network-policy", "network"),
        (r"POST /toolbox/(\w+)/processes", "start"),
        (r"GET /toolbox/(\w+)/processes/(\w+)/logs", "logs"),
        (r"POST /toolbox/(\w+)/files/upload", "upload"),
    )

    def __init__(self, folder, tls=None):
        super().__init__(folder, tls)
        self._processes, self._made, self._born = {}, {}, {}
        self.searches = self.enabled = True
        self.applying = []
        """The statuses that a new network policy goes through, one for each answer. The last one stays."""
        self._wanted = {}

    def env(self):
        return {"DAYTONA_API_KEY": self.key, "DAYTONA_V2_API_URL": self.url}

    def create(self, request):
        self._authorise(request)
        body, repeat = request.json(), request.headers["Idempotency-Key"]
        if repeat not in self._made:
            seconds = body["lifecycle_policy"]["timeout_seconds"]
            snapshot = body.get("snapshot")
            if not self.enabled:
                raise _error(403, "FEATURE_NOT_ENABLED")
            if snapshot and snapshot not in self.saved:
                raise _error(404, "SNAPSHOT_NOT_FOUND")
            network = self.saved[snapshot].network if snapshot else _valid(body["network_policy"])
            box = self.add(body["labels"], seconds, made_with=body, network=network, snapshot=snapshot)
            self._made[repeat], self._born[box.id] = box, time.time()
        box = self._made[repeat]
        request.reply(
            self._describe(box) | {"access_token": box.token, "access_token_expires_at": _WHEN}, 202
        )

    def search(self, request):
        """The index lags: a new sandbox is listed only after a while."""
        self._authorise(request)
        if not self.searches:
            raise _error(501, "SEARCH_NOT_CONFIGURED")
        wanted = json.loads(request.query["labels"])
        found = [
            box
            for box in self.live()
            if wanted.items() <= box.labels.items()
            and time.time() - self._born.get(box.id, 0) > _LISTED_AFTER_SECONDS
        ]
        start = int(request.query.get("cursor", 0))
        page = [self._describe(box) | {"cursor": box.id} for box in found[start : start + 100]]
        more = str(start + 100) if start + 100 < len(found) else None
        request.reply({"sandboxes": page, "next_cursor": more, "total": len(found), "total_relation": "eq"})

    def listing(self, request):
        self._authorise(request)
        request.reply({"sandboxes": [self._describe(box) for box in self.live()]})

    def wait(self, request):
        self._authorise(request)
        asked = request.query["ids"].split(",")
        request.reply({"sandboxes": [self._describe(box) for box in self.live() if box.id in asked]})

    def detail(self, request, name):
        request.reply(self._describe(self._box(request, name)))

    def delete(self, request, name):
        self.remove(self._box(request, name).id)
        request.reply({"id": name}, 202)

    def change(self, request, name, action):
        box = self._box(request, name)
        if not box.made_with["persistent"]:
            raise _error(409, "NOT_SUPPORTED_FOR_CLASS")
        box.state = "paused" if action == "pause" else "running"
        request.reply({"id": name}, 202)

    def mint(self, request, name):
        token = self._box(request, name).token
        request.reply({"access_token": token, "expires_at": _WHEN, "operations": [], "token_type": "Bearer"})

    def renew(self, request, name):
        if name in self._born and name not in self.boxes:
            raise _error(409, "CONFLICT")
        self._box(request, name).ends = time.time() + request.json()["timeout_seconds"]
        request.reply({"id": name, "lifecycle_policy": request.json() | {"wake_on_request": False}})

    def network(self, request, method, name):
        box = self._box(request, name)
        revision, wanted, steps = self._wanted.get(name, (1, box.network, ["applied"]))
        if method == "PUT":
            revision, wanted, steps = revision + 1, _valid(request.json()), list(self.applying or ["applied"])
            self._wanted[name] = revision, wanted, steps
        status = steps.pop(0) if len(steps) > 1 else steps[0]
        box.network = wanted if status == "applied" else box.network
        fields = {"desired_revision": revision, "applied_revision": revision - (status != "applied")}
        error = "the runner refused it" if status == "failed" else None
        request.reply(fields | {"status": status, "error": error}, ETag=f'"{revision}"')

    def snapshot(self, request, name):
        request.reply({"id": self.save(self._box(request, name), request.json()["name"]).id}, 202)

    def snapshots(self, request):
        self._authorise(request)
        page = [self._saved(saved) | {"cursor": saved.id} for saved in list(self.saved.values())]
        request.reply({"snapshots": page, "next_cursor": None, "total": len(page), "total_relation": "eq"})

    def one_snapshot(self, request, method, name):
        self._authorise(request)
        if name not in self.saved:
            raise _error(404, "SNAPSHOT_NOT_FOUND")
        if method == "DELETE" and self.in_use(name):
            raise _error(409, "CONFLICT")
        request.reply(self._saved(self.saved.pop(name) if method == "DELETE" else self.saved[name]))

    def start(self, request, name):
        body, process = request.json(), os.urandom(8).hex()
        machine = self._inside(request, name).machine
        self._processes[process] = machine.start(
            body["argv"], body["env"], body["timeoutMs"] / 1000, cwd=body.get("cwd"), kills="group"
        )
        fixed = {"createdAt": _WHEN, "cwd": "/", "state": "running", "truncatedHead": False}
        request.reply(
            {"id": process, **fixed, **{key: body[key] for key in ("kind", "keepLogs", "stdin")}}, 201
        )

    def logs(self, request, name, process):
        self._inside(request, name)
        running = self._processes.pop(process)

        def events():
            for number, data in enumerate(running):
                frame = {"channel": "stdout", "cursor": f"c{number}", "timestamp": 0}
                text = json.dumps(frame | {"data": data.decode(errors="replace")})
                yield f"event: log\ndata: {text}\n\n".encode()
            if running.status is None:
                raise ConnectionError
            yield b'event: eof\ndata: {"cursor": "end"}\n\n'

        request.stream("text/event-stream", events())

    def upload(self, request, name):
        self._inside(request, name).machine.write(request.query["path"], request.parts()["file"])
        request.reply({})

    def _authorise(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.key}":
            raise _error(401, "UNAUTHORIZED")

    def _box(self, request, name):
        self._authorise(request)
        if name not in self.boxes:
            raise _error(404, "NOT_FOUND")
        return self.boxes[name]

    def _inside(self, request, name):
        if name not in self.boxes:
            raise _error(404, "NOT_FOUND")
        if request.headers.get("Authorization") != f"Bearer {self.boxes[name].token}":
            raise _error(401, "UNAUTHORIZED")
        if self.boxes[name].state != "running":
            raise _error(409, "SANDBOX_NOT_RUNNING", "DAYTONA_PROXY")
        return self.boxes[name]

    def _saved(self, saved):
        fixed = {
            "class": "linux",
            "kind": "full",
            "status": "ready",
            "created_at": _WHEN,
            "updated_at": _WHEN,
        }
        return fixed | {"id": saved.id, "name": saved.name, "region_id": "local", "region_ids": ["local"]}

    def _describe(self, box):
        sizes = {
            "class": "linux",
            "cores_max": 1,
            "cpu": 1,
            "disk_mib": 1024,
            "memory_mib": 512,
            "port_map": [],
        }
        place = {"region_id": "local", "toolbox_proxy_url": f"{self.url}/toolbox"}
        own = {"id": box.id, "name": box.id, "status": box.state, "labels": box.labels}
        return sizes | place | own | {"persistent": box.made_with.get("persistent", False)}
