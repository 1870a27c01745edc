"""The config's `[temporal]` table."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from hostbench_fleet.check_config import Section, Word

API_KEY = "HOSTBENCH_TEMPORAL_API_KEY"
# As a launch's `machine`, it says that a workflow on that server is the launch's controller.
SCHEME = "temporal://"
# So many worker timeouts with nobody taking up its next step, and a workflow is not tended.
TIMEOUTS_TO_STALL = 4


def require_name(name: str) -> str:
    if not re.fullmatch(r"\w[-\w.]{0,199}", name, re.ASCII):
        raise ValueError("use up to 200 letters, digits, dots, - and _")
    return name


def _require_address(address: str) -> str:
    match = re.fullmatch(r"(?:[-\w.]{1,253}|\[[0-9a-fA-F:.]+\]):(\d{1,5})", address, re.ASCII)
    if not match or not 0 < int(match[1]) < 65536:
        raise ValueError("give it as HOST:PORT, with no scheme or password")
    return address


Queue = Annotated[str, AfterValidator(require_name)]


class TemporalConfig(Section):
    address: Annotated[str, AfterValidator(_require_address)]
    namespace: Queue = "default"
    queue: Queue = "hostbench"
    # Unless set: on if there is an API key, or any of the next four.
    tls: bool | None = None
    ca_file: Word | None = None
    cert_file: Word | None = None
    key_file: Word | None = None
    server_name: Word | None = None
    worker_timeout_seconds: Annotated[float, Field(ge=2, le=600)] = 30

    @model_validator(mode="after")
    def _require_whole_tls(self) -> Self:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("give both cert_file and key_file")
        if self.tls is False and self.names_tls:
            raise ValueError("with tls = false, no certificate or server_name is used")
        return self

    @property
    def names_tls(self) -> bool:
        return bool(self.ca_file or self.cert_file or self.server_name)

    @property
    def url(self) -> str:
        return f"{SCHEME}{self.address}/{self.namespace}"

    @property
    def stall_seconds(self) -> float:
        return TIMEOUTS_TO_STALL * self.worker_timeout_seconds
