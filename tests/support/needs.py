"""What a test needs from the machine."""

import json
import os
import shutil
import socket
import time
from pathlib import Path

import pytest


def program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {name}")
    return path


def shared_file(relative):
    if not os.environ.get("HOSTBENCH_TEST_DATA"):
        pytest.skip("needs HOSTBENCH_TEST_DATA")
    return Path(os.environ["HOSTBENCH_TEST_DATA"], relative)


def manifest(folder):
    return json.loads(shared_file(f"{folder}/manifest.json").read_text())


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def python_3_9():
    if path := os.environ.get("HOSTBENCH_TEST_PYTHON39"):
        return path
    return (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
        "needs HOSTBENCH_TEST_PYTHON39"
    )


def wait_for(condition, seconds=60):
    until = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < until, "it did not happen in time"
        time.sleep(0.05)
