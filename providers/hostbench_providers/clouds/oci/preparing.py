"""Settles a request's image, user and availability domain. Only reads."""

import contextlib
import re
from dataclasses import replace
from typing import Any

from hostbench.text import excerpt
from hostbench_providers.clouds.base import BadRequest, CloudError, LaunchRequest
from hostbench_providers.clouds.oci import limits
from hostbench_providers.clouds.oci.clients import Api

# Only these platform images hold the NVIDIA driver.
_GPU_IMAGE = re.compile(r"Oracle-Linux-(\d+)[.\d]*-Gen2-GPU-(\d{4}\.\d\d\.\d\d)-(\d+)")
# Oracle Linux 8 has Python 3.6.
_OLDEST_RELEASE = 9
_DISK_GB = range(50, 32_768 + 1)


async def prepare(api: Api, request: LaunchRequest) -> LaunchRequest:
    _require_possible(request)
    subnet = await api.get("network", "get_subnet", request.subnet)
    if request.public_address and subnet.prohibit_public_ip_on_vnic:
        raise BadRequest("The subnet is private. Set private_address = true, or use a public one.")
    zone = await _zone(api, request, subnet.availability_domain)
    if request.image and request.user:
        return replace(request, zone=zone)
    image = await _image(api, request)
    return replace(request, zone=zone, image=image.id, user=request.user or _user(image))


def _require_possible(request: LaunchRequest) -> None:
    if not request.subnet:
        raise BadRequest(
            "OCI has no default network, and hostbench makes none. Set subnet to a subnet's OCID "
            "in hostbench.toml."
        )
    named = [("subnet", request.subnet), ("image", request.image)]
    named += [("reservation", request.reservation)]
    for key, value in [*named, *(("security group", each) for each in request.security_groups)]:
        if value and not value.startswith("ocid1."):
            raise BadRequest(f"The {key} {excerpt(value)!r} is not an OCID. Give its ocid1.… id.")
    if request.spot and (request.reservation or request.instance_type.startswith("BM.")):
        raise BadRequest("OCI has no preemptible bare metal or reservations. Leave out --spot.")
    if request.disk_gb and request.disk_gb not in _DISK_GB:
        raise BadRequest(f"On OCI, disk_gb must be from {_DISK_GB[0]} to {_DISK_GB[-1]}.")


async def _image(api: Api, request: LaunchRequest) -> Any:
    if request.image:
        return await api.get("compute", "get_image", request.image)
    wanted = {"operating_system": "Oracle Linux", "lifecycle_state": "AVAILABLE"}
    found = await api.listed("compute", "list_images", shape=request.instance_type, **wanted)
    if not (usable := {age: image for image in found if (age := _release(image))}):
        raise BadRequest(
            f"OCI has no Oracle Linux {_OLDEST_RELEASE} or later GPU image for "
            f"{request.instance_type} in {api.region}. Set `image`."
        )
    return usable[max(usable)]


def _release(image: Any) -> tuple[str, int, int] | None:
    """Its date, release and build, if it can be the default. Oracle's own have no compartment."""
    found = _GPU_IMAGE.fullmatch(image.display_name or "")
    if not found or image.compartment_id or int(found[1]) < _OLDEST_RELEASE:
        return None
    return found[2], int(found[1]), int(found[3])


def _user(image: Any) -> str:
    """An imported image's system is often just "Custom", so its name counts too."""
    is_ubuntu = "ubuntu" in f"{image.operating_system} {image.display_name}".lower()
    return "ubuntu" if is_ubuntu else "opc"


async def _zone(api: Api, request: LaunchRequest, of_subnet: str | None) -> str:
    bound = {"the subnet": of_subnet, "the reservation": await _reserved_zone(api, request)}
    zone = request.zone and await _full_name(api, request.zone)
    for what, its_zone in bound.items():
        if zone and its_zone and zone.lower() != its_zone.lower():
            raise BadRequest(f"The launch is for {zone}, but {what} is in {its_zone}.")
        zone = zone or its_zone
    return zone or await _best_zone(api, request.instance_type)


async def _reserved_zone(api: Api, request: LaunchRequest) -> str | None:
    if not request.reservation:
        return None
    found = await api.get("compute", "get_compute_capacity_reservation", request.reservation)
    return str(found.availability_domain)


async def _zones(api: Api) -> list[str]:
    return sorted(each.name for each in await api.listed("identity", "list_availability_domains"))


async def _full_name(api: Api, zone: str) -> str:
    """Such as Uocm:PHX-AD-1, from AD-1 or PHX-AD-1. Each tenancy has a prefix of its own."""
    if ":" in zone:
        return zone
    zones, endings = await _zones(api), (f"-{zone}".lower(), f":{zone}".lower())
    if not (full := next((each for each in zones if each.lower().endswith(endings)), None)):
        raise BadRequest(f"{api.region} has no {excerpt(zone)}. It has {', '.join(zones)}.")
    return full


async def _best_zone(api: Api, instance_type: str) -> str:
    """The first that offers the shape, and has room if any has: GPU limits are granted by zone."""
    shapes = {zone: await limits.shape_in(api, instance_type, zone) for zone in await _zones(api)}
    if not (offering := [zone for zone, shape in shapes.items() if shape]):
        raise BadRequest(
            f"No availability domain of {api.region} offers {instance_type} to this compartment. "
            "Check its service limit, or give --zone."
        )
    with contextlib.suppress(CloudError):
        for zone in offering:
            limit = await limits.tightest(api, shapes[zone], zone)
            if limit and limit.available >= limit.needed:
                return zone
    return offering[0]
