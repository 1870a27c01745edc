"""Starts Streamlit on loopback, with its telemetry and address look-ups off."""

import contextlib
import os
import socket
import sys
import threading
import time
import webbrowser
from pathlib import Path

from hostbench.errors import BadInput
from hostbench_fleet.home import Home

FIRST_PORT = 8501
_ADDRESS = "127.0.0.1"
_OPTIONS = {
    "server.address": _ADDRESS,
    "server.headless": True,
    "server.allowedHosts": [_ADDRESS, "localhost"],
    "server.fileWatcherType": "none",
    "browser.gatherUsageStats": False,
    "browser.serverAddress": _ADDRESS,
    "client.toolbarMode": "viewer",
    "logger.hideWelcomeMessage": True,
    "logger.level": "warning",
}


def url(port: int) -> str:
    return f"http://{_ADDRESS}:{port}"


def choose_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else range(FIRST_PORT, FIRST_PORT + 100):
        with socket.socket() as listener, contextlib.suppress(OSError):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((_ADDRESS, port))
            return port
    raise BadInput(f"Port {wanted or FIRST_PORT} is in use or not allowed. Give another --port.")


def serve(home: Home, port: int) -> None:
    from streamlit import net_util
    from streamlit.web import bootstrap

    # No option stops these, which Streamlit calls when a page of another origin connects.
    vars(net_util).update(get_internal_ip=lambda: None, get_external_ip=lambda: None)
    os.environ["HOSTBENCH_HOME"] = str(home.path)
    options = {key.replace(".", "_"): value for key, value in _OPTIONS.items()} | {
        "server_port": port
    }
    if _has_screen():
        threading.Thread(target=_open_when_up, args=(port,), daemon=True).start()
    sys.stdout.flush()
    with contextlib.redirect_stdout(sys.stderr):
        bootstrap.load_config_options(options)
        bootstrap.run(str(Path(__file__).with_name("streamlit_app.py")), False, [], options)


def _has_screen() -> bool:
    """Without one, `webbrowser` would start a text browser in this terminal."""
    display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return sys.stderr.isatty() and (sys.platform == "darwin" or bool(display))


def _open_when_up(port: int) -> None:
    for _ in range(100):
        with contextlib.suppress(OSError), socket.create_connection((_ADDRESS, port), 1):
            webbrowser.open(url(port))
            return
        time.sleep(0.2)
