"""What a rig file says.

The rig frame is right-handed, in millimetres: x to the subject's right, y up, z towards the subject.
Pixels count x right and y down, with (0, 0) at the centre of the top-left pixel.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
    model_validator,
)

LED_CHANNELS = 8
MIN_RATE_HZ, MAX_RATE_HZ = 5, 400
MAX_EXPOSURE_US = 4000  # The box's cap on one LED flash.
MIN_EXPOSURE_US = 100
WIDEST_CODE_GAP = 32

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]


def _whole(value: object) -> object:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


_FROM_TEXT = BeforeValidator(_whole)  # A Literal of numbers does not read text by itself.
_LOWER = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_TITLE = BeforeValidator(lambda value: value.title() if isinstance(value, str) else value)
Positive = Annotated[float, Field(gt=0)]
Pixels = Annotated[int, Field(gt=0, le=16384)]
Point = tuple[float, float, float]
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,31}$")]
Direction = Annotated[Literal["forward", "back", "left", "right", "up", "down"], _LOWER]

#: Directions as the subject has them, in the head's axes, which are the rig's when facing the screens.
DIRECTIONS: dict[str, tuple[float, float, float]] = {
    "right": (1, 0, 0),
    "left": (-1, 0, 0),
    "up": (0, 1, 0),
    "down": (0, -1, 0),
    "back": (0, 0, 1),
    "forward": (0, 0, -1),
}


def _distinct(*keys: str) -> WrapValidator:
    """Looks at the list as it was given, so that a repeat is reported beside its items' own faults."""

    def check(given: Any, validate: Callable[[Any], Any]) -> Any:
        items = [item for item in given if isinstance(item, dict)] if isinstance(given, list | tuple) else []
        faults: list[Any] = [
            {"type": "value_error", "input": None, "ctx": {"error": f"{key} {value!r} is used twice"}}
            for key in keys
            for value, count in Counter(str(item[key]) for item in items if key in item).items()
            if count > 1
        ]
        try:
            valid = validate(given)
        except ValidationError as error:
            faults += error.errors()
        if faults:
            raise ValidationError.from_exception_data("Rig", faults)
        return valid

    return WrapValidator(check)


def _turn(axis: int, angle_deg: float) -> Matrix:
    cos, sin = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
    i, j = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.eye(3)
    matrix[i, i], matrix[i, j], matrix[j, i], matrix[j, j] = cos, -sin, sin, cos
    return matrix


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Sensor(Section):
    size_px: tuple[Pixels, Pixels] = (2048, 2048)
    pixel_um: Positive = 5.5


class Lens(Section):
    focal_mm: Positive  #: Of the pinhole model: measuring the rig refines the figure on the barrel.
    f_number: Positive = 5.6
    principal_px: tuple[float, float] | None = None  #: On the whole sensor; its centre if absent.
    distortion: tuple[float, float, float, float, float] = (0, 0, 0, 0, 0)  #: k1 k2 p1 p2 k3


class Roi(Section):
    offset_px: tuple[Annotated[int, Field(ge=0)], Annotated[int, Field(ge=0)]]
    size_px: tuple[Pixels, Pixels]


class Camera(Section):
    name: Name
    serial: Annotated[str, Field(min_length=1)]
    position_mm: Point
    aim_mm: Point  #: The point that the camera is aimed at and focused on.
    roll_deg: float = 0  #: Clockwise as the camera sees it.
    lens: Lens
    sensor: Sensor = Sensor()
    roi: Roi | None = None
    trigger_line: Annotated[Literal["Line0", "Line2", "Line3"], _TITLE] = "Line0"

    @model_validator(mode="after")
    def _check(self) -> "Camera":
        if math.hypot(self.aim_mm[0] - self.position_mm[0], self.aim_mm[2] - self.position_mm[2]) < 1:
            raise ValueError("aim_mm must not be at, or straight above or below, position_mm")
        if any(o + s > n for o, s, n in zip(self.offset_px, self.size_px, self.sensor.size_px, strict=True)):
            raise ValueError(f"roi reaches beyond the sensor's {list(self.sensor.size_px)} pixels")
        return self

    @property
    def size_px(self) -> tuple[int, int]:
        """Width and height of a frame."""
        return (self.roi or self.sensor).size_px

    @property
    def offset_px(self) -> tuple[int, int]:
        """Where a frame's first pixel lies on the sensor."""
        return self.roi.offset_px if self.roi else (0, 0)

    @property
    def rotation(self) -> Matrix:
        """Columns: the image's x (right) and y (down) and the viewing direction, in the rig frame."""
        forward = np.subtract(self.aim_mm, self.position_mm)
        forward = forward / np.linalg.norm(forward)
        right = np.cross(forward, (0.0, 1.0, 0.0))
        right /= np.linalg.norm(right)
        level: Matrix = np.column_stack([right, np.cross(forward, right), forward])
        return level @ _turn(2, self.roll_deg)

    @property
    def intrinsics(self) -> Matrix:
        """OpenCV's camera matrix, for the pixels of a frame."""
        focal_px = 1000 * self.lens.focal_mm / self.sensor.pixel_um
        width, height = self.sensor.size_px
        x, y = np.subtract(self.lens.principal_px or ((width - 1) / 2, (height - 1) / 2), self.offset_px)
        return np.array([[focal_px, 0, x], [0, focal_px, y], [0, 0, 1]])


class Led(Section):
    channel: Annotated[int, Field(ge=0, lt=LED_CHANNELS)]
    position_mm: Point


class LedSafety(Section):
    """Datasheet maxima at the current that the hardware allows. Without them the LEDs stay dark."""

    radiant_intensity_w_sr: Positive
    emitter_area_mm2: Positive
    wavelength_nm: Annotated[float, Field(ge=780, le=1400)]
    closest_distance_mm: Positive  #: The nearest that any eye can get to an LED.


def _check_luminance(readings: tuple[tuple[int, float], ...]) -> tuple[tuple[int, float], ...]:
    ordered = tuple(sorted(readings))
    codes = [code for code, _ in ordered]
    if not codes or (codes[0], codes[-1]) != (0, 255) or max(np.diff(codes)) > WIDEST_CODE_GAP:
        raise ValueError(f"needs readings from code 0 to code 255, at most {WIDEST_CODE_GAP} codes apart")
    for (code, cd_m2), (next_code, next_cd_m2) in itertools.pairwise(ordered):
        if code == next_code:
            raise ValueError(f"has two readings for code {code}")
        if next_cd_m2 <= cd_m2:
            raise ValueError(f"must rise with the code, but code {next_code} is no brighter than code {code}")
    return ordered


#: A photometer's readings: a grey code, and its light in cd/m².
Luminance = Annotated[
    tuple[tuple[int, Annotated[float, Field(ge=0, le=1e5)]], ...], AfterValidator(_check_luminance)
]


class Screen(Section):
    name: Name
    output: str  #: The connector's name, as `xrandr` prints it.
    size_px: tuple[Pixels, Pixels]
    size_mm: tuple[Positive, Positive]
    centre_mm: Point
    yaw_deg: float = 0  #: Anticlockwise seen from above: a left screen turned in is positive.
    pitch_deg: float = 0  #: Positive tips the top towards the subject.
    roll_deg: float = 0  #: Anticlockwise as the subject sees it.
    refresh_hz: Positive = 60
    luminance: Luminance | None = None

    @property
    def rotation(self) -> Matrix:
        """Columns: the screen's right, its up, and its normal towards the subject, in the rig frame."""
        return _turn(1, self.yaw_deg) @ _turn(0, self.pitch_deg) @ _turn(2, self.roll_deg)

    def point_mm(self, x_px: float, y_px: float) -> Vector:
        """Where a pixel is in the rig frame."""
        right_mm = ((x_px + 0.5) / self.size_px[0] - 0.5) * self.size_mm[0]
        up_mm = (0.5 - (y_px + 0.5) / self.size_px[1]) * self.size_mm[1]
        return np.asarray(self.rotation @ (right_mm, up_mm, 0.0) + self.centre_mm)


class Photodiode(Section):
    """Wired to the trigger box, and taped over a patch that the stimulus process draws."""

    screen: Name
    corner: Annotated[Literal["top-left", "top-right", "bottom-left", "bottom-right"], _LOWER] = "top-left"
    size_px: Pixels = 60


class Mount(Section):
    """Where the axes printed on the IMU's case point when the subject faces the screens."""

    x: Direction = "forward"
    z: Direction = "up"

    @model_validator(mode="after")
    def _check(self) -> "Mount":
        if np.dot(DIRECTIONS[self.x], DIRECTIONS[self.z]):
            raise ValueError("x and z must be at right angles")
        return self

    @property
    def rotation(self) -> Matrix:
        """Columns: the sensor's x, y and z in the axes of what carries it."""
        x, z = DIRECTIONS[self.x], DIRECTIONS[self.z]
        return np.column_stack([x, np.cross(z, x), z]).astype(np.float64)


class Imu(Section):
    port: str
    driver: Annotated[Literal["xbus", "xsensdeviceapi"], _LOWER] = "xbus"
    baud: Annotated[Literal[115200, 230400, 460800, 921600], _FROM_TEXT] = 921600
    rate_hz: Annotated[Literal[50, 80, 100, 200, 400], _FROM_TEXT] = 400
    filter_profile: Annotated[int, Field(ge=1, le=255)] = 1
    mount: Mount = Mount()
    sync_wired: bool = False  #: The box's sync output reaches the IMU's SyncIn.
    filter_delay_us: Annotated[float, Field(ge=0, le=20_000)] = 1190  #: From a motion to its sample.
    output_delay_us: Annotated[float, Field(ge=0, le=20_000)] = 800  #: From a sample to its arrival.


class TriggerBox(Section):
    port: str


class Acquisition(Section):
    rate_hz: Annotated[float, Field(ge=MIN_RATE_HZ, le=MAX_RATE_HZ)] = 90
    exposure_us: Annotated[float, Field(ge=MIN_EXPOSURE_US, le=MAX_EXPOSURE_US)] = 2000
    gain_db: Annotated[float, Field(ge=0)] = 0
    ring_s: Annotated[float, Field(ge=0.1, le=60)] = 2  #: How long a frame stays in shared memory.


class Sdk(Section):
    """The modules that play the vendors' SDKs. The simulator names its stand-ins here."""

    pyspin: str = "PySpin"
    xsensdeviceapi: str = "xsensdeviceapi"


class Rig(Section):
    version: Annotated[Literal[1], _FROM_TEXT]
    name: Name
    geometry: Annotated[Literal["drawn", "measured"], _LOWER] = "drawn"
    subject_mm: Point  #: Midway between the eyes of a well-seated subject.
    acquisition: Acquisition = Acquisition()
    trigger_box: TriggerBox
    cameras: Annotated[tuple[Camera, ...], Field(min_length=1, max_length=16), _distinct("name", "serial")]
    leds: Annotated[tuple[Led, ...], _distinct("channel")]
    led_safety: LedSafety | None = None
    screens: Annotated[tuple[Screen, ...], Field(min_length=1, max_length=16), _distinct("name", "output")]
    imu: Imu | None = None
    platform_imu: Imu | None = None  #: On a motion platform that carries the whole rig.
    photodiode: Photodiode | None = None
    sdk: Sdk = Sdk()

    @model_validator(mode="after")
    def _check(self) -> "Rig":
        if self.platform_imu and not self.imu:
            raise ValueError("platform_imu needs an imu on the head as well")
        if self.photodiode and self.photodiode.screen not in (names := [s.name for s in self.screens]):
            raise ValueError(f"photodiode.screen must be one of {', '.join(names)}")
        return self

    @property
    def simulated(self) -> bool:
        """Data from anything but the vendors' own SDKs is marked as simulated, on the bus and on disk."""
        return self.sdk != Sdk()

    def camera(self, name: str) -> Camera:
        return {camera.name: camera for camera in self.cameras}[name]

    def screen(self, name: str) -> Screen:
        return {screen.name: screen for screen in self.screens}[name]
