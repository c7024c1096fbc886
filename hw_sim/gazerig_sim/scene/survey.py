"""The rig as it really stands, which is never quite what its rig file says."""

import numpy as np

from gazerig_protocol.rig import Camera, Rig, Screen

# Standard deviations of what measuring a rig leaves.
CAMERA_MM = 0.5
AIM_MM = 0.3
ROLL_DEG = 0.03
FOCAL_SHARE = 0.001
PRINCIPAL_PX = 1.5
RADIAL_DISTORTION = 0.01
LED_MM = 1.5
SCREEN_MM = 1.0
SCREEN_DEG = 0.1


def as_built(rig: Rig, seed: int) -> Rig:
    """A rig that measuring could have described as `rig`."""
    rng = np.random.default_rng([seed, 1])

    def near(values: tuple[float, ...], sd: float) -> tuple[float, ...]:
        return tuple(rng.normal(values, sd).tolist())

    def camera(drawn: Camera) -> Camera:
        k1, *rest = drawn.lens.distortion
        principal_px = tuple(drawn.intrinsics[:2, 2] + drawn.offset_px)
        lens = {
            "focal_mm": drawn.lens.focal_mm * rng.normal(1, FOCAL_SHARE),
            "principal_px": near(principal_px, PRINCIPAL_PX),
            "distortion": (rng.normal(k1, RADIAL_DISTORTION), *rest),
        }
        pose = {
            "position_mm": near(drawn.position_mm, CAMERA_MM),
            "aim_mm": near(drawn.aim_mm, AIM_MM),
            "roll_deg": rng.normal(drawn.roll_deg, ROLL_DEG),
        }
        return drawn.model_copy(update={**pose, "lens": drawn.lens.model_copy(update=lens)})

    def screen(drawn: Screen) -> Screen:
        angles = {
            key: rng.normal(getattr(drawn, key), SCREEN_DEG) for key in ("yaw_deg", "pitch_deg", "roll_deg")
        }
        return drawn.model_copy(update={**angles, "centre_mm": near(drawn.centre_mm, SCREEN_MM)})

    leds = tuple(led.model_copy(update={"position_mm": near(led.position_mm, LED_MM)}) for led in rig.leds)
    parts = {
        "cameras": tuple(map(camera, rig.cameras)),
        "screens": tuple(map(screen, rig.screens)),
        "leds": leds,
    }
    return rig.model_copy(update=parts)
