"""A screen's light for each grey code, from a photometer's readings."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.interpolate import PchipInterpolator

from gazerig_protocol.rig import Screen, Vector

DIMMEST_CD_M2 = 10.0  #: Below this, acuity depends on the light.
_USUAL_GAMMA = 2.2


def light_cd_m2(screen: Screen) -> Vector:
    """For all 256 codes. The curve is nearly straight under this power, so few readings fix it well."""
    assert screen.luminance
    codes, readings = np.transpose(screen.luminance)
    straightened = PchipInterpolator(codes, (readings - readings[0]) ** (1 / _USUAL_GAMMA))
    return np.asarray(readings[0] + straightened(np.arange(256)) ** _USUAL_GAMMA)


def backgrounds(curves: Mapping[str, Vector]) -> dict[str, int]:
    """For each screen, the code nearest to the dimmest one's mean of black and white."""
    mean_cd_m2 = min((curve[0] + curve[-1]) / 2 for curve in curves.values())
    return {name: int(np.abs(curve - mean_cd_m2).argmin()) for name, curve in curves.items()}


def objection(screens: Sequence[Screen]) -> str | None:
    """Why these screens cannot give a result."""
    for screen in screens:
        if not screen.luminance:
            return (
                f"The light of screen {screen.name} was never measured, so a grating could show as a blot. "
                f"Measure it with `gazerig acuity gamma {screen.name}`."
            )
        if (screen.luminance[0][1] + screen.luminance[-1][1]) / 2 < DIMMEST_CD_M2:
            return f"Screen {screen.name} gives under {DIMMEST_CD_M2:g} cd/m². Brighten and remeasure it."
    return None
