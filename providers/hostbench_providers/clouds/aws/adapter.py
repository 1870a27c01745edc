"""The contract, on EC2."""

import contextlib
import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from hostbench_providers.clouds.aws import preflight, replies
from hostbench_providers.clouds.aws.clients import client, every, filters
from hostbench_providers.clouds.aws.errors import call, is_not_found
from hostbench_providers.clouds.aws.requests import LookedUp, run_arguments
from hostbench_providers.clouds.base import (
    Advice,
    BadRequest,
    CloudError,
    CloudSettings,
    FaultReport,
    Handle,
    Instance,
    LaunchRequest,
    NotAuthorised,
    Remnant,
    Traits,
)
from hostbench_providers.clouds.calls import advice_of
from hostbench_providers.clouds.pace import Pace, Rate

DEFAULT_IMAGE = "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 22.04) *"
_IMAGE_OWNER = "amazon"
_DEFAULT_USER = "ubuntu"
_IDS_A_CALL = 100
_PAGES = {"PageSize": 500}


def connect(settings: CloudSettings) -> "Aws":
    return Aws(settings)


class Aws:
    # EC2's buckets hold 5 launches, 100 deletions and 100 reads, and gain 2, 5 and 20 a second.
    traits = Traits(
        timer="guest",
        deleting_is_final=True,
        poll_seconds=1,
        launches=Rate(4, 1.8),
        deletions=Rate(50, 4),
        reads=Rate(40, 10),
        reread_seconds=1,
        remnants_are_rare=True,
    )

    def __init__(self, settings: CloudSettings) -> None:
        self._settings, self._ec2 = settings, client(settings, "ec2")
        self._caller: str | None = None
        self._looked_up: dict[tuple[str | None, str | None], LookedUp] = {}
        self._batches = Pace(self.traits.reads)

    async def account(self) -> str | None:
        if self._caller is None:
            try:
                sts = client(self._settings, "sts")
                self._caller = (await call(sts.get_caller_identity)).get("Account")
            except CloudError:
                # A network that reaches only EC2 must still be able to launch.
                if self._settings.account:
                    raise
        return self._caller

    async def prepare(self, request: LaunchRequest) -> LaunchRequest:
        await self._require_account()
        image, reservation = await self._image(request.image), await self._reservation(request)
        prepared = replace(
            request,
            image=request.image or image["ImageId"],
            user=request.user or _DEFAULT_USER,
            zone=request.zone or reservation.get("AvailabilityZone"),
        )
        self._looked_up[prepared.image, prepared.reservation] = LookedUp(image, reservation)
        return prepared

    async def preflight(self, request: LaunchRequest) -> list[Advice]:
        quotas = client(self._settings, "service-quotas")
        return [
            await advice_of("permissions", preflight.permissions(self._ec2, self._run(request))),
            await advice_of("quota", preflight.quota(self._ec2, quotas, request)),
            await advice_of("firewall", preflight.firewall(self._ec2, request)),
        ]

    async def launch(self, request: LaunchRequest) -> Handle:
        arguments = self._run(request)
        return await call(
            lambda: replies.instance(self._ec2.run_instances(**arguments)["Instances"][0])
        )

    async def instances(self, tag: str, value: str) -> list[Instance]:
        return await self._list(Filters=filters({f"tag:{tag}": value}), PaginationConfig=_PAGES)

    async def survey(self, tag: str, value: str) -> list[Instance]:
        return await self._with_details(await self.instances(tag, value))

    async def describe(self, handle: Handle) -> Instance | None:
        found = await self._list(Filters=filters({"instance-id": handle.id}))
        own = [each for each in found if each.id == handle.id]
        return next(iter(await self._with_details(own)), None)

    async def console(self, handle: Handle) -> str:
        reply = await call(lambda: self._ec2.get_console_output(InstanceId=handle.id, Latest=True))
        return str(reply.get("Output") or "")

    async def terminate(self, handle: Handle) -> bool:
        return await self._delete("terminate_instances", InstanceIds=[handle.id])

    async def remnants(self, tag: str, value: str, tokens: Collection[str] = ()) -> list[Remnant]:
        await self._require_account()
        loose = {
            "Filters": filters({f"tag:{tag}": value, "status": "available"}),
            "PaginationConfig": _PAGES,
        }
        try:
            disks = await every(self._ec2, "describe_volumes", "Volumes", **loose)
            nics = await every(
                self._ec2, "describe_network_interfaces", "NetworkInterfaces", **loose
            )
        except NotAuthorised as error:
            # EC2 deletes both with the instance, so the right to look for them is optional.
            if "UnauthorizedOperation" not in str(error):
                raise
            return []
        return [
            *(Remnant("disk", each["VolumeId"], replies.tags_of(each)) for each in disks),
            *(Remnant("nic", each["NetworkInterfaceId"], replies.tags_of(each)) for each in nics),
        ]

    async def remove(self, remnant: Remnant) -> None:
        if remnant.kind == "disk":
            await self._delete("delete_volume", VolumeId=remnant.id)
        else:
            await self._delete("delete_network_interface", NetworkInterfaceId=remnant.id)

    async def report_fault(self, handle: Handle, report: FaultReport) -> str:
        await self._require_account()
        arguments = {
            "Instances": [handle.id],
            "Status": "impaired",
            "ReasonCodes": ["other"],
            "StartTime": report.since,
            "Description": f"{report.code}: {report.description}"[:255],
        }
        await call(lambda: self._ec2.report_instance_status(**arguments))
        return "AWS took it as feedback, and promises no repair. Open a support case too."

    def _run(self, request: LaunchRequest) -> dict[str, Any]:
        return run_arguments(request, self._looked_up[request.image, request.reservation])

    async def _require_account(self) -> None:
        """Another account's list would show none of our instances, as if they were gone."""
        wanted = self._settings.account
        if wanted and (caller := await self.account()) != wanted:
            raise NotAuthorised(
                f"These AWS credentials are for account {caller}, not {wanted}. "
                "Switch credentials, or set profile in hostbench.toml."
            )

    async def _image(self, name: str | None) -> dict[str, Any]:
        if name:
            # RunInstances says best what is wrong with an image that does not show.
            with contextlib.suppress(BadRequest):
                found = await every(self._ec2, "describe_images", "Images", ImageIds=[name])
                return next(iter(found), {})
            return {}
        wanted = filters({"name": DEFAULT_IMAGE, "architecture": "x86_64", "state": "available"})
        found = await every(
            self._ec2, "describe_images", "Images", Owners=[_IMAGE_OWNER], Filters=wanted
        )
        if not found:
            raise BadRequest(f"The region has no image called {DEFAULT_IMAGE!r}. Set `image`.")
        return max(found, key=lambda image: image["CreationDate"])

    async def _reservation(self, request: LaunchRequest) -> dict[str, Any]:
        if not request.reservation:
            return {}
        found = await every(
            self._ec2,
            "describe_capacity_reservations",
            "CapacityReservations",
            CapacityReservationIds=[request.reservation],
        )
        return next(iter(found), {})

    async def _list(self, **arguments: Any) -> list[Instance]:
        await self._require_account()
        groups = await every(self._ec2, "describe_instances", "Reservations", **arguments)
        return [replies.instance(each) for group in groups for each in group["Instances"]]

    async def _with_details(self, instances: Sequence[Instance]) -> list[Instance]:
        ids = [each.id for each in instances if each.state == "running"]
        places = await self._by_id("describe_instance_topology", "Instances", ids)
        statuses = await self._by_id("describe_instance_status", "InstanceStatuses", ids)
        return [
            replace(
                each,
                topology=tuple(places.get(each.id, {}).get("NetworkNodes", ())) or None,
                maintenance=replies.maintenance(statuses[each.id]) if each.id in statuses else None,
            )
            for each in instances
        ]

    async def _by_id(self, operation: str, key: str, ids: list[str]) -> dict[str, dict[str, Any]]:
        """For what is good to know, and may be forbidden or unsupported."""
        found: list[dict[str, Any]] = []
        remaining = iter(ids)
        while batch := list(itertools.islice(remaining, _IDS_A_CALL)):
            await self._batches.turn()
            with contextlib.suppress(CloudError):
                found += await every(self._ec2, operation, key, InstanceIds=batch)
        return {each["InstanceId"]: each for each in found}

    async def _delete(self, operation: str, **arguments: Any) -> bool:
        await self._require_account()
        try:
            await call(lambda: getattr(self._ec2, operation)(**arguments))
        except CloudError as error:
            if not is_not_found(error):
                raise
            return False
        return True
