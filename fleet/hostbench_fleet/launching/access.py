"""How a launched instance is reached."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hostbench_fleet.config import SshConfig
from hostbench_providers.clouds.base import Cloud, CloudError
from hostbench_providers.transports.base import Completed, Refused, Transport, Unverifiable
from hostbench_providers.transports.host_keys import KnownHosts, Pinned, keys_on_console
from hostbench_providers.transports.ssh import SshTransport
from hostbench_providers.transports.via import SshTarget

# From a cloud, an instance id and its address.
Access = Callable[[Cloud, str, str], Transport]

_DEFAULT_USER = "ubuntu"


@dataclass(frozen=True)
class OverSsh:
    settings: SshConfig
    config_file: Path | None
    key_file: Path

    def __call__(self, cloud: Cloud, instance_id: str, address: str) -> Transport:
        mode, pinned = self.settings.host_keys, Pinned(self.settings.host_keys == "accept-new")
        target = SshTarget(address, self.settings.user or _DEFAULT_USER, self.settings.port)
        host_keys = KnownHosts() if mode == "known_hosts" else pinned
        ssh = SshTransport(target, host_keys, self.config_file, self.key_file)
        return _KeysFromConsole(ssh, pinned, cloud, instance_id) if mode == "console" else ssh


@dataclass(frozen=True)
class _KeysFromConsole:
    """Reads the host's keys over the cloud's authenticated API, once SSH has begun to answer."""

    ssh: SshTransport
    pinned: Pinned
    cloud: Cloud
    instance_id: str

    async def run_python(self, program: bytes) -> Completed:
        try:
            return await self.ssh.run_python(program)
        except Refused:
            if self.pinned.keys or not await self._read_keys():
                raise
        return await self.ssh.run_python(program)

    async def _read_keys(self) -> bool:
        try:
            self.pinned.keys = keys_on_console(await self.cloud.console(self.instance_id))
        except CloudError as error:
            raise Unverifiable(f"Cannot read the host keys from the console. {error}") from error
        return bool(self.pinned.keys)
