"""The cloud-init configuration that every launched instance gets."""

import json
import math


def cloud_config(public_key: str, lifetime_minutes: float) -> str:
    """Authorises our key for the image's default user, and starts the guest's own timer.

    The timer is the last defence against a leak. It is a systemd timer, because `shutdown +N`
    refuses logins during its last five minutes.
    """
    minutes = math.ceil(lifetime_minutes)
    timer = (
        f"systemd-run --no-block --on-boot={minutes}min systemctl poweroff "
        f"|| shutdown -h +{minutes} || true"
    )
    return "\n".join(
        [
            "#cloud-config",
            "ssh_authorized_keys:",
            f"  - {public_key}",
            "bootcmd:",
            f"  - {json.dumps(timer)}",
            "",
        ]
    )
