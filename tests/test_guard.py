import subprocess
import sys

import loopback_guard
import pytest


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.0.2", "::1", "localhost", b"localhost"])
def test_loopback_is_allowed(host):
    assert loopback_guard.refused_host("socket.connect", (None, (host, 80))) is None


@pytest.mark.parametrize(
    "host", ["192.0.2.1", "0.0.0.0", "", "example.invalid", "localhost.invalid"]
)
def test_all_else_is_refused(host):
    assert loopback_guard.refused_host("socket.connect", (None, (host, 80)))
    assert loopback_guard.refused_host("socket.getaddrinfo", (host, 80))


def test_it_is_in_place_here_and_in_children():
    # Only the audit event is raised; no socket is made.
    event = "import sys; sys.audit('socket.getaddrinfo', 'example.invalid', 80)"
    with pytest.raises(loopback_guard.NetworkRefused):
        exec(event)
    child = subprocess.run([sys.executable, "-c", event], capture_output=True, text=True)
    assert "NetworkRefused" in child.stderr
