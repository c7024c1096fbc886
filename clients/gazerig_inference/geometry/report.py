"""A measurement's residuals, and how far each part stands from its drawing."""

import math

from gazerig_inference.geometry.solve import Measurement
from gazerig_inference.geometry.views import led_name
from gazerig_protocol.rig import Rig


def describe(drawn: Rig, measurement: Measurement) -> str:
    rig, rows = measurement.rig, [("part", "views", "residual", "from drawing", "")]
    for before, after in zip(drawn.cameras, rig.cameras, strict=True):
        camera, shift_mm = measurement.cameras[after.name], math.dist(before.position_mm, after.position_mm)
        note = (
            f"focal length {after.lens.focal_mm:.2f} +- {after.lens.focal_mm * camera.focal_sd_share:.3f} mm"
        )
        rows.append(
            (f"camera {after.name}", str(camera.views), f"{camera.rms_px:.2f} px", f"{shift_mm:.0f} mm", note)
        )
    for led in rig.leds:
        name = led_name(led.channel)
        point = measurement.points[name]
        shifts_mm = {other.channel: math.dist(other.position_mm, led.position_mm) for other in drawn.leds}
        note = f"distance +- {point.depth_sd_mm:.1f} mm"
        if (nearest := min(shifts_mm, key=shifts_mm.__getitem__)) != led.channel:
            note += f"; stands where {led_name(nearest)} is drawn"
        rows.append(
            (name, str(point.views), f"{point.miss_mm:.2f} mm", f"{shifts_mm[led.channel]:.0f} mm", note)
        )
    for old, new in zip(drawn.screens, rig.screens, strict=True):
        name, screen = f"screen {new.name}", measurement.screens[new.name]
        views = sum(point.views for key, point in measurement.points.items() if key.startswith(f"{name},"))
        shift_mm, note = math.dist(old.centre_mm, new.centre_mm), f"{screen.size_ratio:.1%} of size_mm"
        rows.append((name, str(views), f"{screen.miss_mm:.2f} mm", f"{shift_mm:.0f} mm", note))
    width = max(len(row[0]) for row in rows)
    return "\n".join(f"{a:{width}}  {b:>5}  {c:>9}  {d:>12}  {e}".rstrip() for a, b, c, d, e in rows)
