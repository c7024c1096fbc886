"""The one table of topics. It drives publishing, subscribing, recording and the protocol page."""

from typing import NamedTuple

from gazerig_protocol.messages.acquisition import (
    Bundle,
    DeviceEvent,
    Health,
    ImuSample,
    Marker,
    Subject,
    Trigger,
)
from gazerig_protocol.messages.acuity import Acuity, Drawn
from gazerig_protocol.messages.base import Message
from gazerig_protocol.messages.gaze import Calibration, EyeEvent, Gaze
from gazerig_protocol.messages.recording import RecorderStatus
from gazerig_protocol.messages.stimulus import Onset, Stimulus
from gazerig_protocol.messages.truth import Truth


class Topic(NamedTuple):
    name: str  #: No name begins another, because ZeroMQ subscribes by prefix.
    service: str
    type: type[Message]
    when: str


TOPICS = (
    Topic("bundle", "daemon", Bundle, "every trigger pulse"),
    Topic("imu", "daemon", ImuSample, "every IMU sample"),
    Topic("trigger", "daemon", Trigger, "an edge on the stimulus, button or photodiode line"),
    Topic("marker", "daemon", Marker, "a `mark` command"),
    Topic("subject", "daemon", Subject, "a new subject"),
    Topic("device", "daemon", DeviceEvent, "a device goes or returns"),
    Topic("health", "daemon", Health, "twice a second"),
    Topic("gaze", "inference", Gaze, "every bundle"),
    Topic("eye_event", "inference", EyeEvent, "a fixation, saccade or blink starts or ends"),
    Topic("calibration", "inference", Calibration, "a calibration, validation or drift check"),
    Topic("stimulus", "stimulus", Stimulus, "the screens change"),
    Topic("onset", "stimulus", Onset, "the screens change, on a rig with a photodiode"),
    Topic("drawn", "stimulus", Drawn, "an acuity test draws something"),
    Topic("acuity", "stimulus", Acuity, "an acuity test begins, ends a trial, or ends"),
    Topic("recorder", "recorder", RecorderStatus, "every second"),
    Topic("truth", "sim", Truth, "every trigger pulse, on the simulator"),
)
TOPIC_OF = {topic.type: topic for topic in TOPICS}
