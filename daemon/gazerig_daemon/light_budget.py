"""How much near-infrared light the rig may shine on an eye. Calculated, not certified.

The limits are those of IEC 62471's exempt group. LEDs that stick on must stay within them, which only
the hardware's current limit can ensure. Normal use gets a tenth, because infants do not look away.
"""

from gazerig_protocol.messages.acquisition import Settings
from gazerig_protocol.rig import LedSafety, Rig

CORNEA_LIMIT_W_M2 = 100.0
RETINA_LIMIT_W_M2_SR = 6000 / 0.011  # For a small source that is too dim to make anyone look away.
BUDGET_SHARE = 0.1

NOT_RATED = (
    "The LEDs stay dark until the rig file's led_safety gives their ratings and the closest "
    "reachable distance. See docs/wiring.md."
)


def objection(rig: Rig, settings: Settings) -> str | None:
    """Why the LEDs may not be lit so."""
    patterns, safety = settings.led_patterns, rig.led_safety
    if not any(patterns):
        return None
    if safety is None:
        return NOT_RATED
    if excess := _excess(safety, len(rig.leds), 1.0, share=1.0):
        return (
            f"led_safety: stuck on, the LEDs would give {excess}. Lower their current in hardware, or keep "
            "eyes further away. See docs/wiring.md."
        )
    duty = settings.exposure_us * 1e-6 * settings.rate_hz
    mean_lit = sum(len(set(pattern)) for pattern in patterns) / len(patterns)
    if excess := _excess(safety, mean_lit * duty, duty, share=BUDGET_SHARE):
        return (
            f"At {settings.exposure_us:g} us and {settings.rate_hz:g} Hz the LEDs would give {excess}. "
            "Shorten the exposure, lower the rate or light fewer LEDs."
        )
    return None


def _excess(safety: LedSafety, mean_lit: float, duty: float, share: float) -> str | None:
    """Takes every LED as aimed straight at an eye from the closest distance."""
    irradiance = mean_lit * safety.radiant_intensity_w_sr / (safety.closest_distance_mm / 1000) ** 2
    if irradiance > share * CORNEA_LIMIT_W_M2:
        return f"{irradiance:.1f} W/m2 at the cornea, over the {share * CORNEA_LIMIT_W_M2:g} allowed"
    weight = max(10 ** ((700 - safety.wavelength_nm) / 500), 0.2)
    radiance = weight * duty * safety.radiant_intensity_w_sr / (safety.emitter_area_mm2 * 1e-6)
    if radiance > share * RETINA_LIMIT_W_M2_SR:
        allowed = share * RETINA_LIMIT_W_M2_SR / 1000
        return f"{radiance / 1000:.0f} kW/m2/sr at the retina, over the {allowed:.0f} allowed"
    return None
