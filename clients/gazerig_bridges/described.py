"""The rig file, followed through the daemon's restarts."""

from contextlib import suppress

from gazerig_protocol.commands import Commander
from gazerig_protocol.errors import NoAnswer
from gazerig_protocol.messages.acquisition import Describe
from gazerig_protocol.rig import Rig
from gazerig_protocol.rigfile import parse_rig

_ASK_S = 1.0


class DescribedRig:
    def __init__(self, commander: Commander) -> None:
        self.rig: Rig | None = None
        self._commander, self._run = commander, ""

    def follow(self, run: str | None = None) -> Rig | None:
        """Give it the `run` of each health message. Returns the rig if that is new or has changed."""
        if run != self._run:
            with suppress(NoAnswer):
                description = self._commander.call(Describe(), _ASK_S)
                self._run, rig = description.run, parse_rig(description.rig)
                if rig != self.rig:
                    self.rig = rig
                    return rig
        return None
