"""Looks names up as a job on this host would, and prints a line of JSON for each as it ends."""

from __future__ import annotations

import json
import socket
import sys
import threading


def _resolve(name: str) -> None:
    try:
        socket.getaddrinfo(name, None)
        problem = None
    except (OSError, UnicodeError) as error:
        problem = str(error)
    sys.stdout.write(json.dumps({"name": name, "error": problem}) + "\n")
    sys.stdout.flush()


def main(arguments: list[str]) -> int:
    for name in arguments[1:]:
        threading.Thread(target=_resolve, args=(name,)).start()
    return 0
