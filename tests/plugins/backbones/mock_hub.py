"""Serves FOLDER/served as a hub would, loads names from it, and prints what came of each.

It is a process of its own because huggingface_hub reads its address once, when it is imported.
"""

import hashlib
import json
import os
import sys
import threading
import warnings
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import nntrainer_core as nn

ROOT, COMMIT = Path(sys.argv[1]), "c0" * 20
requests, outcomes = [], {}


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        if "/resolve/" not in self.path:
            return self.answer(404)
        _, _, name, _, revision, file = self.path.split("/", 5)
        requests.append((self.command, file))
        if name == "silent":
            return self.rfile.read(1)  # until the client hangs up
        if name == "broken" or (name, file) == ("halfway", "model.safetensors"):
            return self.answer(500)
        if name == "missing":
            return self.answer(401, "RepoNotFound")
        if revision not in ("main", COMMIT):
            return self.answer(404, "RevisionNotFound")
        if not (path := ROOT / "served" / file).exists():
            return self.answer(404, "" if file == "vocab.txt" else "EntryNotFound")  # as a mirror
        return self.answer(200, body=path.read_bytes())

    do_GET = do_HEAD

    def answer(self, status, code="", body=b""):
        self.send_response(status)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("X-Error-Code", code)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


def load(case, name, **keys):
    requests.clear()
    try:
        nn.Model.load(f"toy/{name}", **keys)
        outcomes[case] = "loaded", [*requests]
    except (nn.Error, UserWarning) as error:
        outcomes[case] = str(error), [*requests]


def main():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    for name in [n for n in os.environ if n.startswith(("HF_", "HUGGING")) or "proxy" in n.lower()]:
        del os.environ[name]
    os.environ["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
    os.environ.update(HF_HOME=str(ROOT / "home"), HF_HUB_DISABLE_TELEMETRY="1")
    warnings.filterwarnings("error", ".*cannot be reached")
    from nntrainer_plugins.backbones import hub_files

    os.chdir(ROOT)
    os.mkdir("toy")  # a folder with the owner's name must not hide the model
    load("first", "bert")
    load("again", "bert")
    load("revision", "bert", revision="v9")
    for name in ("missing", "broken", "halfway"):
        load(name, name)
    hub_files.ANSWER_SECONDS = 0.1
    load("silent", "silent")
    server.shutdown()
    server.server_close()
    load("offline", "bert", revision=COMMIT)
    load("down", "other")
    (ROOT / "home/hub/models--toy--bert/snapshots" / COMMIT / "modules.json").unlink()
    load("partial", "bert")
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main()
