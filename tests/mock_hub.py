"""The part of the Hub's HTTP interface that push_to_hub and from_pretrained use, on loopback."""

import base64
import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse


def compute_digest(data):
    return hashlib.sha1(data).hexdigest()


class HubRequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def send_content(self, content, status=200, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(content)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        repositories = self.server.repositories
        match unquote(urlparse(self.path).path).strip("/").split("/"):
            case ["api", "repos", "create"]:
                request = json.loads(body)
                name = f"{request['organization']}/{request['name']}"
                repositories.setdefault(name, {})
                self.send_content({"url": f"{self.server.url}/{name}"})
            case ["api", "validate-yaml"]:
                self.send_content({})
            case ["api", "models", owner, model, *route] | [owner, model, *route] if f"{owner}/{model}" in repositories:
                self.handle_repository_request(f"{owner}/{model}", route, body)
            case _:
                self.send_content({}, 404, X_Error_Code="RepoNotFound")

    do_HEAD = do_POST = do_GET

    def handle_repository_request(self, name, route, body):
        files = self.server.repositories[name]
        if route[:1] == ["commit"]:
            added_files = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            files |= {file["path"]: base64.b64decode(file["content"]) for file in added_files}
        commit = compute_digest(b"".join(files.values()))
        match route:
            case ["commit", _]:
                self.send_content({"commitOid": commit, "commitUrl": f"{self.server.url}/{name}/commit/{commit}"})
            case ["preupload", _]:
                self.send_content(
                    {
                        "files": [
                            file | {"uploadMode": "regular", "shouldIgnore": False}
                            for file in json.loads(body)["files"]
                        ]
                    }
                )
            case [] | ["revision", _]:
                self.send_content({"id": name, "sha": commit, "siblings": [{"rfilename": path} for path in files]})
            case ["tree", _]:
                self.send_content(
                    [
                        {"type": "file", "path": path, "size": len(data), "oid": compute_digest(data)}
                        for path, data in files.items()
                    ]
                )
            case ["resolve", _, path] if path in files:
                self.send_content(files[path], ETag=f'"{compute_digest(files[path])}"', X_Repo_Commit=commit)
            case _:
                self.send_content({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)


@contextmanager
def run_mock_hub():
    """Yields a server with `url`, and `repositories` as {name: {path: bytes}}."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubRequestHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.repositories = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
