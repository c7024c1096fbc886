"""Which settings a rig may run with, whether they come from its file or from a command."""

from gazerig_daemon import light_budget
from gazerig_protocol.messages.acquisition import Settings
from gazerig_protocol.rig import MAX_EXPOSURE_US, MAX_RATE_HZ, MIN_EXPOSURE_US, MIN_RATE_HZ, Rig
from gazerig_protocol.wire import box


def initial(rig: Rig) -> Settings:
    lit = tuple(sorted(led.channel for led in rig.leds)) if rig.led_safety else ()
    return Settings(rig.acquisition.rate_hz, rig.acquisition.exposure_us, rig.acquisition.gain_db, (lit,))


def objection(rig: Rig, settings: Settings) -> str | None:
    """Why the rig may not run so. Each camera has its own say as well."""
    if not MIN_RATE_HZ <= settings.rate_hz <= MAX_RATE_HZ:
        return f"The rate must be from {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz."
    if not MIN_EXPOSURE_US <= settings.exposure_us <= MAX_EXPOSURE_US:
        return f"The exposure must be from {MIN_EXPOSURE_US} to {MAX_EXPOSURE_US} us, the longest LED flash."
    if not 0 <= settings.gain_db < 100:
        return "The gain must be from 0 dB to the cameras' maximum."
    longest_us = box.MAX_DUTY * 1e6 / settings.rate_hz
    if settings.exposure_us > longest_us:
        return (
            f"At {settings.rate_hz:g} Hz the exposure can be at most {longest_us:.0f} us, because the LEDs "
            f"may be lit {box.MAX_DUTY:.0%} of the time. Shorten the exposure or lower the rate."
        )
    if not 1 <= len(settings.led_patterns) <= box.MAX_PATTERNS:
        return f"Give from 1 to {box.MAX_PATTERNS} LED patterns. An empty pattern is a dark pulse."
    wired = {led.channel for led in rig.leds}
    if any(channel not in wired for pattern in settings.led_patterns for channel in pattern):
        return f"The rig's LED channels are {sorted(wired)}. Name only those."
    return light_budget.objection(rig, settings)
