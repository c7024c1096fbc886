"""The MTi-G-700 through Xsens's own `xsensdeviceapi`: the daemon's end of its process."""

import threading

from gazerig_daemon.child import Child
from gazerig_daemon.errors import DeviceError
from gazerig_daemon.imu.xda_worker import Measuring, Open, Received
from gazerig_protocol.rig import Imu
from gazerig_protocol.wire.mtdata import Reading

_CONNECT_S = 30


class XdaDriver:
    skipped_bytes = 0  # The SDK does not say.

    def __init__(self, imu: Imu, sdk: str, stop: threading.Event) -> None:
        self._process = Child("gazerig_daemon.imu.xda_worker", Measuring | Received, {})
        try:
            self._process.send(Open(sdk, imu.port, imu.baud, imu.rate_hz, imu.filter_profile, imu.sync_wired))
            self.description: str = self._process.wait_for_note(_CONNECT_S, stop).description
        except DeviceError:
            self.close()
            raise

    def read(self) -> list[tuple[list[Reading], int]]:
        return [batch for note in iter(self._process.receive, None) for batch in note.batches]

    def close(self) -> None:
        self._process.close()
