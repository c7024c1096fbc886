"""Eyes, pupils and glints in near-infrared pictures."""

from gazerig_inference.features.detector import Ellipse, Eye, detect_eye
from gazerig_inference.features.tracker import EyeTracker

__all__ = ["Ellipse", "Eye", "EyeTracker", "detect_eye"]
