"""Runs inside a stand-in's machine: one server of its own plays a website and the template's proxy."""

import contextlib
import http.client
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        print(self.command, self.path, self.headers["Proxy-Authorization"], flush=True)
        self.send_response(204 if self.command == "GET" else 403)
        self.end_headers()

    do_CONNECT = do_GET

    def log_message(self, *_):
        pass


def main():
    for address in ("127.0.0.1", "127.0.0.2"):
        server = ThreadingHTTPServer((address, 8001), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
    subprocess.run(["curl", "-sSf", "http://127.0.0.2:8001/a?b"], check=True)
    subprocess.run(["curl", "-sSf", "--proxytunnel", "http://127.0.0.2:8001/tunnel"], check=True)
    subprocess.run(["curl", "-s", "https://elsewhere.test"], check=False)
    # The line itself, which is the other listener at the proxy's address, leads to no host without a login.
    address, _, proxy = os.environ["http_proxy"].removeprefix("http://").partition(":")
    with open("/proc/net/tcp") as table:
        listening = [row[1].split(":") for row in map(str.split, table) if row[3] == "0A"]
    for port in {int(port, 16) for at, port in listening if at == "0147537F"} - {int(proxy)}:
        with contextlib.closing(http.client.HTTPConnection(address, port)) as line:
            line.request("GET", f"http://localhost:{sys.argv[1]}/")
            if (status := line.getresponse().status) != 502:  # That is from an earlier command's proxy.
                print(status)


if __name__ == "__main__":
    main()
