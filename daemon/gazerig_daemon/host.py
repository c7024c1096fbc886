"""What the cameras need of the host's USB stack."""

import math
from pathlib import Path

from gazerig_daemon.camera.spinnaker import BUFFERS
from gazerig_protocol.errors import RigFileError
from gazerig_protocol.rig import Rig

SYS = Path("/sys")
FLIR_VENDOR = "1e10"


def usb_devices(vendor: str, sys: Path = SYS) -> list[Path]:
    found = (sys / "bus/usb/devices").glob("*/idVendor")
    return sorted(path.parent.resolve() for path in found if path.read_text().strip() == vendor)


def usbfs_shortfall(rig: Rig, sys: Path = SYS) -> str | None:
    """Too little makes libusb crash, or the SDK fail with -1010. Only an administrator may raise it."""
    setting = sys / "module/usbcore/parameters/usbfs_memory_mb"
    if not setting.exists():
        return None
    need_mb = math.ceil(1.1 * BUFFERS * sum(math.prod(camera.size_px) for camera in rig.cameras) / 2**20)
    have_mb = int(setting.read_text())
    if have_mb == 0 or have_mb >= need_mb:  # Zero means no limit.
        return None
    return (
        f"The cameras' buffers need {need_mb} MB of usbfs memory, and the limit is {have_mb}. Add "
        f"usbcore.usbfs_memory_mb={max(need_mb, 1000)} to the kernel's command line, or until the next boot: "
        f"echo {max(need_mb, 1000)} | sudo tee {setting}"
    )


def require_usbfs_memory(rig: Rig) -> None:
    if usb_devices(FLIR_VENDOR) and (shortfall := usbfs_shortfall(rig)):
        raise RigFileError(shortfall)
