"""The choices that the commands offer. This module is light, so that `--help` is quick."""

from typing import Literal

Architecture = Literal["ours", "eye", "purkinje", "head"]
CameraChoice = Literal["gaze", "target"]
Device = Literal["auto", "cpu", "cuda"]
Finder = Literal["gazerig", "haar"]
Threshold = Literal["none", "binary", "truncate", "to-zero"]
