"""OpenSSH's own server, on loopback."""

import getpass
import os
import subprocess
import sys
from pathlib import Path

import asyncssh

from support import needs


def new_key(path):
    key = asyncssh.generate_private_key("ssh-ed25519")
    path.write_bytes(key.export_private_key())
    path.chmod(0o600)
    return key.export_public_key().decode().strip()


class Sshd:
    def __init__(self, folder, environment=None):
        folder.mkdir()
        self.user, self.port, self.log = getpass.getuser(), needs.free_port(), folder / "log"
        self.host_key = new_key(folder / "host_key")
        self._authorized = folder / "authorized_keys"
        self._authorized.touch()
        (folder / "python3").symlink_to(sys.executable)
        environment = {"PATH": os.environ["PATH"], **(environment or {}), "HOME": str(folder)}
        environment["PATH"] = f"{environment['PATH'].replace(':', f':{folder}:', 1)}"
        settings = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": folder / "host_key",
            "AuthorizedKeysFile": self._authorized,
            "PidFile": "none",
            "StrictModes": "no",
            "UsePAM": "no",
            "UseDNS": "no",
            "MaxStartups": 100,
            "PasswordAuthentication": "no",
            "KbdInteractiveAuthentication": "no",
            "PermitRootLogin": "prohibit-password",
            "LogLevel": "DEBUG1",
            "SetEnv": " ".join(f'"{name}={value}"' for name, value in environment.items()),
        }
        config = folder / "config"
        config.write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self._process = subprocess.Popen(
            [needs.program("sshd"), "-D", "-f", config, "-E", self.log]
        )
        needs.wait_for(lambda: needs.is_listening(self.port))

    @property
    def via(self):
        return f"ssh://{self.user}@127.0.0.1:{self.port}"

    @property
    def known_hosts_line(self):
        return f"[127.0.0.1]:{self.port} {self.host_key}\n"

    def authorize(self, public_key):
        with self._authorized.open("a") as file:
            file.write(public_key + "\n")

    def stop(self):
        self._process.terminate()
        self._process.wait()
