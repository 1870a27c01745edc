import asyncio
import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import asyncssh

from hostbench.errors import BadInput
from hostbench.probe import wire
from hostbench.text import excerpt
from hostbench_providers.files import write_atomically
from hostbench_providers.transports.base import (
    Completed,
    Refused,
    Unreachable,
    WrongHostKey,
    read_to_end,
)
from hostbench_providers.transports.host_keys import HostKeys, Trust
from hostbench_providers.transports.via import SshTarget

CONNECT_SECONDS = 20
_PYTHON = " ".join(("python3", *wire.PYTHON_ARGUMENTS))


def ensure_key(path: Path) -> str:
    """The public half of the key at `path`, which is made if absent. RSA suits every cloud."""
    if not path.exists():
        key = asyncssh.generate_private_key("ssh-rsa", key_size=3072)
        write_atomically(path, key.export_private_key(), mode=0o600)
    try:
        return asyncssh.read_private_key(path).export_public_key().decode().strip()
    except asyncssh.KeyImportError as error:
        raise BadInput(f"{path} is not a private key. Delete it to have a new one made.") from error


class _Verifier(asyncssh.SSHClient):
    """Puts our trust rules in place of asyncssh's, which ssh_config can switch off."""

    def __init__(self, host_keys: HostKeys) -> None:
        self.host_keys = host_keys
        self.files: list[str] = []
        self.knew_host = False
        self._name: tuple[str, int | None] = ("", None)

    def trusted(self, host: str, address: str, port: int | None) -> Trust:
        trust = self.host_keys.trusted(self.files, host, address, port)
        self.knew_host, self._name = any(trust), (host, port)
        return trust

    def validate_host_public_key(
        self, host: str, addr: str, port: int, key: asyncssh.SSHKey
    ) -> bool:
        return not self.knew_host and self.host_keys.accepts_first(key, *self._name)


@dataclass(frozen=True)
class SshTransport:
    """Honours ssh_config, with its ProxyJump and ProxyCommand, and the SSH agent."""

    target: SshTarget
    host_keys: HostKeys
    config_file: Path | None = None
    # Offered before the user's own keys.
    key_file: Path | None = None

    async def run_python(self, program: bytes) -> Completed:
        verifier = _Verifier(self.host_keys)
        try:
            with contextlib.closing(await self._connect(verifier)) as connection:
                return await _run(connection, program)
        except asyncssh.HostKeyNotVerifiable as error:
            raise self._untrusted(verifier) from error
        except asyncssh.PermissionDenied as error:
            raise Refused(
                f"SSH to {self.target}: {excerpt(error.reason)}. "
                "Check the user name, and that your key or agent is authorised there."
            ) from error
        except (OSError, asyncssh.Error) as error:
            raise Unreachable(
                f"Cannot reach {self.target} over SSH: {_reason(error)}. "
                "Check the address, the port and the firewall."
            ) from error

    async def _connect(self, verifier: _Verifier) -> asyncssh.SSHClientConnection:
        where: dict[str, Any] = {
            "host": self.target.address,
            "port": self.target.port or (),
            "username": self.target.user or (),
            "config": [self.config_file] if self.config_file else (),
        }
        try:
            options = await asyncio.to_thread(self._options, where, verifier)
            return await asyncssh.connect(**where, options=options)
        except (asyncssh.ConfigParseError, asyncssh.KeyImportError) as error:
            raise Refused(f"Cannot use your SSH settings: {excerpt(str(error))}.") from error

    def _options(
        self, where: dict[str, Any], verifier: _Verifier
    ) -> asyncssh.SSHClientConnectionOptions:
        config = asyncssh.SSHClientConnectionOptions(**where, client_keys=None).config
        for option in ("UserKnownHostsFile", "GlobalKnownHostsFile"):
            verifier.files += _strings(config.get(option))
        return asyncssh.SSHClientConnectionOptions(
            **where,
            client_factory=lambda: verifier,
            client_keys=self._keys(_strings(config.get("IdentityFile"))),
            ignore_encrypted=True,
            known_hosts=verifier.trusted,
            connect_timeout=CONNECT_SECONDS,
            keepalive_interval=15,
            preferred_auth="publickey",
            agent_forwarding=False,
            request_pty=False,
        )

    def _keys(self, identity_files: list[str]) -> Any:
        """As OpenSSH does, passes over an IdentityFile that does not exist."""
        named = [Path(name).expanduser() for name in identity_files]
        if not self.key_file:
            return [path for path in named if path.is_file()] or []
        usual = [Path(f"~/.ssh/id_{kind}").expanduser() for kind in ("ed25519", "ecdsa", "rsa")]
        return [self.key_file, *(path for path in named or usual if path.is_file())]

    def _untrusted(self, verifier: _Verifier) -> Refused:
        if verifier.knew_host:
            return WrongHostKey(
                f"The SSH host key of {self.target} is not the one on record. "
                f"{self.host_keys.if_changed}"
            )
        return Refused(
            f"The SSH host key of {self.target}, or of its jump host, is unknown. "
            f"{self.host_keys.if_unknown}"
        )


async def _run(connection: asyncssh.SSHClientConnection, program: bytes) -> Completed:
    process = await connection.create_process(_PYTHON, input=program, encoding=None)
    stdout, stderr = await asyncio.gather(read_to_end(process.stdout), read_to_end(process.stderr))
    await process.wait_closed()
    return Completed(process.returncode, stdout, stderr)


def _strings(option: object) -> list[str]:
    return [str(each) for each in option] if isinstance(option, list | tuple) else []


def _reason(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer in {CONNECT_SECONDS} s"
    if isinstance(error, OSError) and error.errno and error.errno > 0 and not error.filename:
        return os.strerror(error.errno).lower()
    return excerpt(str(error))
