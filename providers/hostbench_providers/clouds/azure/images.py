"""Images, as users name them and as Azure does."""

import re
from typing import Any

from hostbench_providers.clouds.azure.clients import Clients, Json, dig, one
from hostbench_providers.clouds.azure.errors import call, unless_absent
from hostbench_providers.clouds.base import BadRequest

DEFAULT_IMAGE = "microsoft-dsvm:ubuntu-hpc:2204:latest"
_URN_KEYS = ("publisher", "offer", "sku", "version")
_ID_KEYS = {
    "/subscriptions/": "id",
    "/sharedgalleries/": "sharedGalleryImageId",
    "/communitygalleries/": "communityGalleryImageId",
}


def reference(image: str) -> dict[str, str]:
    for start, key in _ID_KEYS.items():
        if image.lower().startswith(start):
            return {key: image}
    parts = image.split(":")
    if len(parts) != len(_URN_KEYS) or not all(parts):
        raise BadRequest(
            f"{image!r} is not an Azure image. Give PUBLISHER:OFFER:SKU:VERSION, "
            "or the full id of an image or a gallery's image."
        )
    return dict(zip(_URN_KEYS, parts, strict=True))


def name_of(given: Json) -> str | None:
    """The reverse of `reference`, with the version that `latest` turned out to be."""
    exact = given.get("exactVersion")
    if image_id := next((given[key] for key in _ID_KEYS.values() if given.get(key)), None):
        unversioned = re.sub(r"(?i)/versions/[^/]+$", "", image_id)
        is_exact = not exact or image_id.endswith(f"/{exact}")
        return str(image_id) if is_exact else f"{unversioned}/versions/{exact}"
    parts = [given.get(key) for key in _URN_KEYS[:-1]] + [exact or given.get("version")]
    return ":".join(map(str, parts)) if all(parts) else None


async def settle(clients: Clients, image: str) -> tuple[str, Json | None]:
    """A Marketplace image's exact version, and the plan that must be named to launch it."""
    if "publisher" not in reference(image):
        return image, None
    *family, version = image.split(":")
    images, where = clients.compute.virtual_machine_images, (clients.region, *family)
    if version.lower() == "latest":
        version = await call(lambda: _newest(unless_absent(lambda: images.list(*where)) or []))
    if not version or not (found := await one(images.get, *where, version)):
        raise BadRequest(f"Azure has no image {image} in {clients.region}. Set `image`.")
    return ":".join([*family, version]), dig(found, "plan")


def _newest(versions: list[Any]) -> str:
    """Azure sorts them as text, which puts 1.0.9 after 1.0.10."""
    listed = (str(each.name) for each in versions)
    return max(listed, key=lambda name: [int(n) for n in re.findall(r"\d+", name)], default="")
