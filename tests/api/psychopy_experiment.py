"""An ordinary PsychoPy experiment for a Pupil Core. It knows nothing of gazerig."""

import json
import sys
import time

import numpy as np
from psychopy import core, visual
from psychopy.iohub import launchHubServer
from psychopy.iohub.constants import EventConstants, EyeTrackerConstants

settings = {"name": "tracker", "runtime_settings": {"pupil_remote": {"port": int(sys.argv[1])}}}
window = visual.Window((800, 600), units="pix", fullscr=True, checkTiming=False)
hub = launchHubServer(window=window, **{"eyetracker.pupil_core.EyeTracker": settings})
try:
    tracker = hub.getDevice("tracker")
    assert tracker.runSetupProcedure() == EyeTrackerConstants.EYETRACKER_OK
    print("calibrated", flush=True)
    input()
    core.wait(1, hogCPUperiod=0)
    tracker.setRecordingState(True)
    before_ns = time.monotonic_ns()
    tracker.send_event("trial 1")
    after_ns, positions, samples = time.monotonic_ns(), [], []
    while len(samples) < 30:
        window.flip()
        core.wait(0.02, hogCPUperiod=0)
        if position := tracker.getLastGazePosition():
            positions.append(position)
        samples += tracker.getEvents(event_type_id=EventConstants.BINOCULAR_EYE_SAMPLE)
    tracker.setRecordingState(False)
finally:
    hub.quit()
report = {
    "position_px": np.median(positions, axis=0).tolist(),
    "before_ns": before_ns,
    "after_ns": after_ns,
    "samples": [(one.device_time, one.left_pupil_measure2, one.right_pupil_measure2) for one in samples[5:]],
}
print(json.dumps(report))
