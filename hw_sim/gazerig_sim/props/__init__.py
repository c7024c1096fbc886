"""Things held up to the cameras to measure a rig: a printed board, and a mirror that shows the rest."""

from gazerig_sim.props.studio import Print, Studio
from gazerig_sim.props.workshop import facing, loosely_built

__all__ = ["Print", "Studio", "facing", "loosely_built"]
