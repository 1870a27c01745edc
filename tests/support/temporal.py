"""Temporal's own dev server, and `hostbench worker`, each in a process of its own."""

import asyncio
import base64
import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from temporalio.client import Client, WorkflowFailureError
from temporalio.contrib.pydantic import pydantic_data_converter

from hostbench.connection import WRITE_TOKEN
from hostbench_fleet.engines.settings import API_KEY
from hostbench_fleet.engines.site import SSH_KEY
from support import needs
from support.server import WRITE

TEMPORAL_KEY = "key-that-opens-temporal"


class DevServer:
    """A restart keeps the port and the workflows."""

    def __init__(self, folder):
        self._folder, self._port = folder, needs.free_port()
        self.address = f"127.0.0.1:{self._port}"
        self.start()

    def start(self):
        log, kept = self._folder / "log", ["--db-filename", self._folder / "temporal.db"]
        flags = ["--ip", "127.0.0.1", "--port", str(self._port), "--headless", *kept]
        quiet = ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [needs.program("temporal"), "server", "start-dev", *flags, *quiet],
                env={"HOME": str(self._folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        try:
            needs.wait_for(lambda: "Server:" in log.read_text())
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self.process.kill()
        self.process.wait()

    def toml(self, queue="hostbench", timeout=8):
        return toml(self.address, f'queue = "{queue}"\nworker_timeout_seconds = {timeout}\n')

    def ask(self, question):
        async def asking():
            client = await Client.connect(self.address, data_converter=pydantic_data_converter)
            return await question(client)

        return asyncio.run(asking())

    def wait_until_closed(self, workflow_id):
        async def closed(client):
            async with asyncio.timeout(100):
                with contextlib.suppress(WorkflowFailureError):
                    await client.get_workflow_handle(workflow_id).result()

        self.ask(closed)

    def histories(self):
        """By workflow id, as text, with every payload decoded."""

        async def read(client):
            found = {}
            async for each in client.list_workflows():
                handle = client.get_workflow_handle(each.id, run_id=each.run_id)
                events = json.loads((await handle.fetch_history()).to_json(), object_hook=_decoded)
                found[each.id] = found.get(each.id, "") + json.dumps(events)
            return found

        return self.ask(read)


def toml(address, more="tls = false\n"):
    return f'engine = "temporal"\n[temporal]\naddress = "{address}"\n{more}'


def _decoded(fields):
    if "data" in fields and "metadata" in fields:
        return base64.b64decode(fields["data"]).decode()
    return fields


class Worker:
    def __init__(self, folder, temporal, queue, url, key_file, environment=()):
        self.folder = Path(folder)
        self.folder.mkdir()
        settings = f'{temporal.toml()}tls = false\n[ssh]\nconfig_file = "ssh_config"\n'
        (self.folder / "hostbench.toml").write_text(settings)
        (self.folder / "ssh_config").write_text(f"IdentityFile {key_file}\n")
        own = {
            WRITE_TOKEN: WRITE,
            SSH_KEY: str(key_file),
            API_KEY: TEMPORAL_KEY,
            "HOME": str(folder),
        }
        arguments = ["--home", str(folder), "worker", "--queue", queue, "--server", url]
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "hostbench_app", *arguments],
                env={**os.environ, **own, **dict(environment)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def waiting(self):
        return list(self.folder.glob("outbox/*"))

    @property
    def reached(self):
        """The launches whose instance has answered it."""
        return set(re.findall(r"Launch (\w+), \S+: ssh", self.log))

    def is_ready(self):
        assert self.process.poll() is None, self.log
        return "Working on the queue" in self.log

    def kill(self):
        self.process.kill()
        self.process.wait()
