"""The rig files that ship with gazerig."""

from pathlib import Path

REFERENCE = Path(__file__).with_name("reference.yaml")
INFANT = Path(__file__).with_name("infant.yaml")
SHIPPED = {"reference": REFERENCE, "infant": INFANT}
