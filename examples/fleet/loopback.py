"""A SuperLink and its SuperNodes on this machine, which talk to nothing else."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

HOST = "127.0.0.1"


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


class Loopback:
    """A context manager. Flower's files and logs go into `folder`, and no process outlives it."""

    def __init__(self, folder):
        self.folder, self.port, self.processes = Path(folder).resolve(), free_port(), {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in reversed([*self.processes]):
            self.kill(name)

    def start_link(self):
        address = ["--insecure", "--host", HOST, "--port", self.port]
        # Or the SuperLink would build an environment for each run, from a package index.
        self._start(
            "link", "flower-superlink", *address, "--disable-runtime-dependency-installation"
        )
        self._wait_until(self._listens, "link")

    def start_nodes(self, folders):
        """A SuperNode for each name, whose `node_config["folder"]` is the name's folder."""
        for name, folder in folders.items():
            self._start(
                *(name, "flower-supernode", "--insecure", "--superlink", f"{HOST}:{self.port}"),
                *("--host", HOST, "--port", free_port(), "--node-config", _config(folder=folder)),
            )
        for name in folders:
            self._wait_until(lambda name=name: "SuperNode ID" in self._log(name).read_text(), name)

    def run(self, app, **config):
        """Run a Flower app, and yield the lines of its server's log as they come."""
        (self.folder / "run").mkdir(exist_ok=True)
        (self.folder / "run" / "config.toml").write_text(
            f'[superlink]\ndefault = "here"\n\n'
            f'[superlink.here]\naddress = "{HOST}:{self.port}"\ninsecure = true\n'
        )
        words = ["flwr", "run", Path(app).resolve(), "here", "--stream"]
        process = self._start("run", *words, "--run-config", _config(**config), piped=True)
        with process.stdout as lines, open(self._log("run"), "w", buffering=1) as log:
            for line in lines:
                log.write(line)
                yield line

    def kill(self, name):
        """As a power cut would: the process and all that it started get no last word."""
        process, family = self.processes.pop(name), []
        with suppress(psutil.NoSuchProcess):
            if process.poll() is None:
                parent = psutil.Process(process.pid)
                family = [*_suspended(parent)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()

    def _start(self, name, program, *words, piped=False):
        programs = Path(sys.executable).parent
        (home := self.folder / name).mkdir(parents=True, exist_ok=True)
        environment = os.environ | {
            "FLWR_HOME": str(home),
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "PATH": f"{programs}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "no_proxy": HOST,
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONUNBUFFERED": "1",
        }
        with open(self._log(name), "w") as log:
            self.processes[name] = subprocess.Popen(
                [programs / program, *map(str, words)],
                cwd=home,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else log,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,  # Ctrl-C reaches only us, and we end them in order
            )
        return self.processes[name]

    def _log(self, name):
        return self.folder / f"{name}.log"

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def _wait_until(self, ready, name):
        deadline = time.monotonic() + 180
        while not ready():
            if self.processes[name].poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"{name} did not start. See {self._log(name)}")
            time.sleep(0.2)


def _suspended(process):
    """A process and its descendants, each stopped first so that it can start no more."""
    with suppress(psutil.NoSuchProcess):
        process.suspend()
        yield process
        for child in process.children():
            yield from _suspended(child)


def _config(**values):
    """Flower reads these as TOML, whose strings and numbers are written as JSON's are."""
    plain = {k: str(v.resolve()) if isinstance(v, Path) else v for k, v in values.items()}
    return " ".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in plain.items())
