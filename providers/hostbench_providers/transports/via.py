"""The `--via` notation: how an enrolled host is reached."""

import re
from dataclasses import dataclass

from hostbench.errors import BadInput

LOCAL = "local"

# Narrow, because ssh_config puts the address and the user into a ProxyCommand.
_SSH = re.compile(
    r"ssh://(?:(?P<user>\w[-\w.@]{0,127})@)?"
    r"(?:(?P<name>\w[-\w.]{0,252})|\[(?P<ipv6>[0-9a-fA-F:.]{2,45})\])"
    r"(?::(?P<port>[0-9]{1,5}))?/?",
    re.ASCII,
)


@dataclass(frozen=True)
class SshTarget:
    """What is None is left to ssh_config."""

    address: str
    user: str | None = None
    port: int | None = None

    def __str__(self) -> str:
        return f"{self.address}:{self.port}" if self.port else self.address


def parse_via(via: str) -> SshTarget | None:
    """None for this machine."""
    if via == LOCAL:
        return None
    if target := parse_ssh(via):
        return target
    raise BadInput("Cannot read --via. Write local, or ssh://USER@ADDRESS:PORT with no password.")


def parse_ssh(url: str) -> SshTarget | None:
    match = _SSH.fullmatch(url)
    if not match or not 0 < int(match["port"] or 22) < 2**16:
        return None
    port = int(match["port"]) if match["port"] else None
    return SshTarget(match["name"] or match["ipv6"], match["user"], port)
