"""What the simulator accepts."""

from typing import Annotated, Any, ClassVar

from msgspec import Meta

from gazerig_protocol.messages.base import Command


class DescribeSim(Command[dict[str, Any]], frozen=True, tag="describe"):
    """Answered with the rig file that leads a daemon to the simulated devices."""

    service: ClassVar[str] = "sim"


class Inject(Command[None], frozen=True, tag="inject"):
    """Make a simulated device misbehave."""

    service: ClassVar[str] = "sim"

    fault: str
    device: str  #: `box`, `imu`, `platform_imu` or `camera:NAME`.
    seconds: Annotated[float, Meta(gt=0, le=86_400)] = 1.0
