"""A package registry on loopback with one tiny package, `demo`, for pip, npm, cargo and Go."""

import contextlib
import functools
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def _zip(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def _tar(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


@functools.cache
def _pages(url):
    wheel = _zip(
        {
            "demo.py": "def main(): print('demo')",
            "demo-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
            "demo-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "demo-1.0.dist-info/entry_points.txt": "[console_scripts]\ndemo = demo:main\n",
            "demo-1.0.dist-info/RECORD": "",
        }
    )
    manifest = {"name": "demo", "version": "1.0.0", "bin": {"demo": "demo.js"}}
    tarball = _tar(
        {
            "package/package.json": json.dumps(manifest),
            "package/demo.js": "#!/usr/bin/env node\nconsole.log('demo')",
        }
    )
    dist = {"tarball": f"{url}/files/demo.tgz", "shasum": hashlib.sha1(tarball).hexdigest()}
    crate = _tar(
        {
            "demo-1.0.0/Cargo.toml": '[package]\nname = "demo"\nversion = "1.0.0"\n',
            "demo-1.0.0/src/lib.rs": 'pub const NAME: &str = "demo";',
        }
    )
    entry = {
        "name": "demo",
        "vers": "1.0.0",
        "deps": [],
        "features": {},
        "cksum": hashlib.sha256(crate).hexdigest(),
    }
    module, go_mod = "example.invalid/demo", "module example.invalid/demo\n"
    sources = {"go.mod": go_mod, "demo.go": 'package demo\nconst Name = "demo"\n'}
    pages = {
        "/simple/demo/": '<!DOCTYPE html><a href="/files/demo-1.0-py3-none-any.whl">demo</a>',
        "/files/demo-1.0-py3-none-any.whl": wheel,
        "/npm/demo": {
            "name": "demo",
            "dist-tags": {"latest": "1.0.0"},
            "versions": {"1.0.0": manifest | {"dist": dist}},
        },
        "/files/demo.tgz": tarball,
        "/cargo/config.json": {"dl": f"{url}/files"},
        "/cargo/de/mo/demo": entry,
        "/files/demo/1.0.0/download": crate,
        f"/go/{module}/@v/v1.0.0.info": {"Version": "v1.0.0"},
        f"/go/{module}/@v/v1.0.0.mod": go_mod,
        f"/go/{module}/@v/v1.0.0.zip": _zip(
            {f"{module}@v1.0.0/{name}": text for name, text in sources.items()}
        ),
    }
    pages = {path: json.dumps(page) if isinstance(page, dict) else page for path, page in pages.items()}
    return {path: page.encode() if isinstance(page, str) else page for path, page in pages.items()}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        page = _pages(self.server.url).get(self.path)
        self.server.requests.append(self.path)
        self.send_response(404 if page is None else 200)
        self.send_header("Content-Type", "text/html" if "simple" in self.path else "application/json")
        self.send_header("Content-Length", str(len(page or b"")))
        self.send_header("Cache-Control", "max-age=600")
        self.end_headers()
        return page or b""

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        yield server
        server.shutdown()
