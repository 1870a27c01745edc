"""EC2, through boto3."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import boto3
from botocore import exceptions
from botocore.config import Config

from hostbench.errors import BadInput
from hostbench.text import excerpt
from hostbench_providers.clouds.base import (
    BadRequest,
    CloudError,
    CloudSettings,
    EndedBy,
    Instance,
    LaunchRequest,
    NoAnswer,
    NoCapacity,
    NotAuthorised,
    NotSent,
    QuotaExceeded,
    State,
    Throttled,
)

# boto3's own retries would repeat a stock-out, which is an HTTP 500, and skew the timing.
_CONFIG = Config(
    retries={"mode": "standard", "total_max_attempts": 1},
    connect_timeout=10,
    read_timeout=60,
    max_pool_connections=32,
)
_STATES: dict[str, State] = {
    "pending": "starting",
    "running": "running",
    "stopping": "stopped",
    "stopped": "stopped",
    "shutting-down": "deleting",
    "terminated": "gone",
}
_CODES: dict[type[CloudError], str] = {
    NoCapacity: "InsufficientInstanceCapacity InsufficientHostCapacity InsufficientCapacity "
    "UnfulfillableCapacity ReservationCapacityExceeded",
    QuotaExceeded: "VcpuLimitExceeded InstanceLimitExceeded VolumeLimitExceeded",
    NotAuthorised: "AuthFailure UnauthorizedOperation OptInRequired InvalidClientTokenId "
    "ExpiredToken RequestExpired SignatureDoesNotMatch",
    Throttled: "RequestLimitExceeded Throttling",
}
_ADVICE: dict[type[CloudError], str] = {
    NoCapacity: "Try another zone, or later.",
    QuotaExceeded: "Ask for more in Service Quotas.",
    NotAuthorised: "Check your AWS credentials and their permissions.",
    Throttled: "Try again with fewer launches at once.",
    BadRequest: "Check the cloud's settings in hostbench.toml.",
}
_CREDENTIAL_ERRORS = (
    exceptions.CredentialRetrievalError,
    exceptions.NoCredentialsError,
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
)
_NOT_FOUND = "InvalidInstanceID.NotFound"

T = TypeVar("T")


def connect(settings: CloudSettings) -> "Aws":
    try:
        session = boto3.Session(profile_name=settings.profile, region_name=settings.region)
        if session.get_credentials() is None:
            raise BadInput(
                "No AWS credentials were found. Run `aws configure` or `aws sso login`, "
                "or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        return Aws(session.client("ec2", endpoint_url=settings.endpoint_url, config=_CONFIG))
    except (exceptions.BotoCoreError, ValueError) as error:
        raise BadInput(
            f"Cannot set up AWS: {excerpt(str(error))}. Check your AWS profile and hostbench.toml."
        ) from error


class Aws:
    def __init__(self, ec2: Any) -> None:
        self._ec2 = ec2
        self._disks: dict[str, list[dict[str, Any]]] = {}

    async def launch(self, request: LaunchRequest) -> str:
        arguments = _run_arguments(request, await self._disks_of(request.image))
        return await _call(
            lambda: str(self._ec2.run_instances(**arguments)["Instances"][0]["InstanceId"])
        )

    async def instances(self, tag: str, value: str) -> list[Instance]:
        pages = self._ec2.get_paginator("describe_instances").paginate(
            Filters=[{"Name": f"tag:{tag}", "Values": [value]}],
            PaginationConfig={"PageSize": 1000},
        )
        return await _call(
            lambda: [
                _instance(each)
                for page in pages
                for reservation in page["Reservations"]
                for each in reservation["Instances"]
            ]
        )

    async def terminate(self, instance_id: str) -> bool:
        try:
            await _call(lambda: self._ec2.terminate_instances(InstanceIds=[instance_id]))
        except BadRequest as error:
            if _NOT_FOUND not in str(error):
                raise
            return False
        return True

    async def console(self, instance_id: str) -> str:
        reply = await _call(
            lambda: self._ec2.get_console_output(InstanceId=instance_id, Latest=True)
        )
        return str(reply.get("Output") or "")

    async def _disks_of(self, image: str) -> list[dict[str, Any]]:
        """An image can mark its volumes to outlive the instance, so each is marked otherwise."""
        if image not in self._disks:
            try:
                reply = await _call(lambda: self._ec2.describe_images(ImageIds=[image]))
            except BadRequest:
                reply = {}  # RunInstances says best what is wrong with the image.
            except NoAnswer as error:
                raise NotSent(str(error)) from error
            disks = [
                _deleted_with_instance(mapping)
                for each in reply.get("Images", [])
                for mapping in each.get("BlockDeviceMappings", [])
                if "Ebs" in mapping and not mapping["Ebs"].get("DeleteOnTermination")
            ]
            self._disks.setdefault(image, disks)
        return self._disks[image]


def _deleted_with_instance(mapping: dict[str, Any]) -> dict[str, Any]:
    ebs = {"DeleteOnTermination": True, **_given(VolumeSize=mapping["Ebs"].get("VolumeSize"))}
    return {"DeviceName": mapping["DeviceName"], "Ebs": ebs}


def _run_arguments(request: LaunchRequest, disks: list[dict[str, Any]]) -> dict[str, Any]:
    tags = [{"Key": key, "Value": value} for key, value in request.tags.items()]
    interface = {
        "DeviceIndex": 0,
        "AssociatePublicIpAddress": request.public_address,
        "DeleteOnTermination": True,
        **_given(SubnetId=request.subnet, Groups=list(request.security_groups)),
    }
    return {
        "ClientToken": request.token,
        "ImageId": request.image,
        "InstanceType": request.instance_type,
        "MinCount": 1,
        "MaxCount": 1,
        "UserData": request.user_data,
        # So that the guest's own timer deletes it, if we never come back.
        "InstanceInitiatedShutdownBehavior": "terminate",
        "MetadataOptions": {"HttpTokens": "required"},
        "NetworkInterfaces": [interface],
        "TagSpecifications": [
            {"ResourceType": kind, "Tags": tags}
            for kind in ("instance", "volume", "network-interface")
        ],
        **_given(BlockDeviceMappings=disks, Placement=_given(AvailabilityZone=request.zone)),
    }


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value}


def _instance(described: dict[str, Any]) -> Instance:
    instance_id, reason = described["InstanceId"], described.get("StateReason", {})
    zone = described.get("Placement", {}).get("AvailabilityZone")
    return Instance(
        id=instance_id,
        state=_STATES.get(described["State"]["Name"], "starting"),
        tags={tag["Key"]: tag["Value"] for tag in described.get("Tags", [])},
        zone=zone,
        public_address=described.get("PublicIpAddress") or None,
        private_address=described.get("PrivateIpAddress") or None,
        provider_id=f"aws:///{zone}/{instance_id}" if zone else None,
        end_reason=excerpt(reason.get("Message") or reason.get("Code") or "") or None,
        ended_by=_ended_by(reason.get("Code", "")),
    )


def _ended_by(code: str) -> EndedBy | None:
    if code == "Server.InsufficientInstanceCapacity":
        return "capacity"
    if code == "Client.UserInitiatedShutdown":
        return "request"
    # Such as a quota on volumes, or a KMS key that we may not use.
    return (
        "account"
        if code.startswith("Client.") and code != "Client.InstanceInitiatedShutdown"
        else None
    )


async def _call(function: Callable[[], T]) -> T:
    with _named_errors():
        return await asyncio.to_thread(function)


@contextlib.contextmanager
def _named_errors() -> Iterator[None]:
    try:
        yield
    except exceptions.ClientError as error:
        raise _named(error.response) from error
    except (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError) as error:
        raise NotSent(f"{excerpt(str(error))}. Check the network and the region.") from error
    except exceptions.ParamValidationError as error:
        raise BadRequest(f"{excerpt(str(error))}. {_ADVICE[BadRequest]}") from error
    except _CREDENTIAL_ERRORS as error:
        raise NotAuthorised(f"{excerpt(str(error))}. {_ADVICE[NotAuthorised]}") from error
    except Exception as error:
        raise NoAnswer(f"No usable answer from AWS: {excerpt(str(error))}") from error


def _named(response: dict[str, Any]) -> CloudError:
    code, message = (response.get("Error", {}).get(key) or "" for key in ("Code", "Message"))
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
    other = NoAnswer if status >= 500 else BadRequest
    kind = next((kind for kind, codes in _CODES.items() if code in codes.split()), other)
    said = excerpt(message, 300).rstrip(".")
    return kind(f"AWS answered {excerpt(code)}: {said}. {_ADVICE.get(kind, '')}".strip())
