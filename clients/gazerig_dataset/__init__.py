"""Write, read, verify and export recordings."""

from gazerig_dataset.errors import RecordingError
from gazerig_dataset.manifest import Manifest
from gazerig_dataset.recording import Recording
from gazerig_dataset.writer import RecordingWriter

__all__ = ["Manifest", "Recording", "RecordingError", "RecordingWriter"]
