"""The contract of a cloud adapter."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from hostbench.errors import CouldNotTell

# `deleting` cannot be undone, and is not billed.
State = Literal["starting", "running", "stopped", "deleting", "gone"]
# Ends that are no fault of the machine: a stock-out after the launch was accepted, something
# about the renter's own account, or somebody's request.
EndedBy = Literal["capacity", "account", "request"]


class CloudError(CouldNotTell):
    """A refusal: the call had no effect. `NoAnswer` is the one exception."""


class NoCapacity(CloudError):
    pass


class QuotaExceeded(CloudError):
    pass


class NotAuthorised(CloudError):
    pass


class Throttled(CloudError):
    pass


class BadRequest(CloudError):
    pass


class NotSent(CloudError):
    """The endpoint could not be reached."""


class NoAnswer(CloudError):
    """The call may or may not have taken effect."""


@dataclass(frozen=True)
class CloudSettings:
    """One account and region. Stored with each launch, so it holds no secret."""

    provider: str
    region: str
    profile: str | None = None
    endpoint_url: str | None = None


@dataclass(frozen=True)
class LaunchRequest:
    # The same token and request make one instance, however often they are sent.
    token: str
    instance_type: str
    image: str
    tags: Mapping[str, str]
    user_data: str
    zone: str | None = None
    subnet: str | None = None
    security_groups: tuple[str, ...] = ()
    public_address: bool = True


@dataclass(frozen=True)
class Instance:
    id: str
    state: State
    tags: Mapping[str, str]
    zone: str | None = None
    public_address: str | None = None
    private_address: str | None = None
    # Kubernetes' `spec.providerID`.
    provider_id: str | None = None
    physical_host_id: str | None = None
    end_reason: str | None = None
    ended_by: EndedBy | None = None


class Cloud(Protocol):
    """Every call returns promptly, never retries and raises only `CloudError`.

    The caller does all waiting, so that every cloud is timed alike.
    """

    async def launch(self, request: LaunchRequest) -> str:
        """Start one instance, tagged from its first moment, and return its id."""

    async def instances(self, tag: str, value: str) -> list[Instance]:
        """All that carry the tag, never some of them. A new one may be missing for a while."""

    async def terminate(self, instance_id: str) -> bool:
        """Ask for it to be deleted, with its disks. False if the cloud cannot find it (yet)."""

    async def console(self, instance_id: str) -> str:
        """What it has printed on its serial console so far."""
