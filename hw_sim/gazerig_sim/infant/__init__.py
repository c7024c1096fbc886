"""Infants: their eyes and faces, what they can see of the pixels on a screen, and what they do about it."""

from gazerig_sim.infant.child import Infant, draw_infant
from gazerig_sim.infant.scene import InfantScene

__all__ = ["Infant", "InfantScene", "draw_infant"]
