"""A stand-in for a GitHub Enterprise server and an npm registry: enough answers for the real gh and npm."""

import contextlib
import json
import re
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "dummy-forge-token-5c1e"
PULL = {
    "id": "PR_1", "number": 1, "title": "Fix it", "state": "OPEN", "url": "https://localhost/o/r/pull/1",
    "headRefName": "topic", "baseRefName": "main", "mergeStateStatus": "CLEAN",
    "headRepositoryOwner": {"login": "o"}, "commits": {"nodes": [{"commit": {"oid": "1" * 40}}]},
}  # fmt: skip
REPOSITORY = {
    "id": "R_1", "name": "r", "owner": {"login": "o"}, "viewerPermission": "WRITE", "hasIssuesEnabled": True,
    "defaultBranchRef": {"name": "main"},
}  # fmt: skip
ISSUE = {"__typename": "Issue", "id": "I_1", "number": 2, "title": "Bug", "state": "OPEN"}
QUERIES = {
    "PullRequestList": {"repository": {"pullRequests": {"totalCount": 1, "nodes": [PULL]}}},
    "PullRequestByNumber": {"repository": {"pullRequest": PULL}},
    "PullRequestForBranch": {"repository": {"pullRequests": {"nodes": []}}},
    "RepositoryInfo": {"repository": REPOSITORY},
    "IssueRepositoryInfo": {"repository": REPOSITORY},
    "IssueByNumber": {"repository": {"hasIssuesEnabled": True, "issue": ISSUE}},
    "PullRequestCreate": {"createPullRequest": {"pullRequest": PULL}},
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        login = self.headers.get("Authorization", "")
        self.server.seen.append((self.command, self.path, login))
        if self.path in self.server.redirects:
            return self.answer(302, {}, Location=self.server.redirects[self.path])
        if self.path.startswith("/signed"):
            return self.answer(200, "the log")
        if login.rpartition(" ")[2] != TOKEN:
            return self.answer(401, {"message": "Bad credentials"})
        if self.path == "/api/graphql":
            query = json.loads(body)["query"]
            self.server.writes += re.findall(r"\bmutation\b[^{]*\{\s*(\w+)", query)
            name = re.search(r"(?:query|mutation) (\w+)", query)
            return self.answer(200, {"data": QUERIES.get(name and name[1], {})})
        if self.command != "GET":
            self.server.writes.append(f"{self.command} {self.path}")
        missing = self.command == "GET" and self.path.startswith("/npm/")
        return self.answer(404 if missing else 200, {"installed_version": "3.16.0", "echo": login})

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def answer(self, status, value, **headers):
        body = json.dumps(value).encode()
        self.send_response(status)
        for name, text in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **headers,
        }.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(world):
    """On loopback, with a certificate that the world's user trusts."""
    key, certificate = world.root / "key.pem", world.root / "certificate.pem"
    if not key.exists():
        request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext"
        made = world.run(
            *request.split(),
            "subjectAltName=DNS:localhost,DNS:files.localhost",
            "-keyout",
            key,
            "-out",
            certificate,
        )
        assert made.returncode == 0, made.stderr
    world.env["SSL_CERT_FILE"] = str(certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.seen, server.writes, server.redirects = [], [], {}
        server.host = f"localhost:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
