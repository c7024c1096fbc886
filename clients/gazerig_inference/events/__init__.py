"""Fixations, saccades and blinks, found as the samples arrive."""

from gazerig_inference.events.detector import Event, EventDetector

__all__ = ["Event", "EventDetector"]
