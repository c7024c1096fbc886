"""Account for every pulse, frame and message: stored, or lost at a named stage."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from gazerig_dataset.manifest import Loss
from gazerig_dataset.progress import Progress, tracked
from gazerig_dataset.recording import Recording
from gazerig_protocol.messages.acquisition import Bundle, ImuSample
from gazerig_protocol.messages.base import Message
from gazerig_protocol.messages.gaze import Gaze
from gazerig_protocol.topics import TOPICS

TRANSPORT = "transport"  # The recorder's queue on the bus overflowed, or it was not yet connected.
RECORDER = "recorder"  # The frame had left the ring when the recorder came to it.
DISK = "disk"  # The disk fell behind for longer than the ring and the recorder's memory could cover.
FILE = "file"  # Not in the files, though the recorder reported no loss: damage, or a crash.
OUR_STAGES = (TRANSPORT, RECORDER, DISK, FILE)


@dataclass
class Account:
    stored: int = 0
    lost: Counter[str] = field(default_factory=Counter)  #: By stage.
    incomplete: int = 0  #: Bundles that reached the recorder without a frame from every camera.

    @property
    def issued(self) -> int:
        return self.stored + self.lost.total()


class ReportedLosses:
    """What the recorder said that it lost, to explain the gaps that a reader finds."""

    def __init__(self, recording: Recording) -> None:
        self.messages: dict[tuple[str, str], list[range]] = {}  #: By topic and run.
        self.frames: dict[tuple[str, int], str] = {}  #: The stage, by run and pulse.
        for loss in recording.messages(Loss):
            if loss.stage == TRANSPORT:
                lost = range(loss.first, loss.first + loss.count)
                self.messages.setdefault((loss.topic, loss.of_run), []).append(lost)
            else:
                self.frames[loss.of_run, loss.first] = loss.stage

    def of_message(self, topic: str, run: str, seq: int) -> str:
        return TRANSPORT if any(seq in lost for lost in self.messages.get((topic, run), ())) else FILE

    def of_frames(self, bundle: Bundle) -> str:
        return self.frames.get((bundle.run, bundle.pulse), FILE)


def account_topic(topic: str, messages: Iterator[Message], reported: ReportedLosses) -> Account:
    """A publisher numbers its messages, so whatever is missing between two of them was lost."""
    account, spans, previous = Account(), dict[str, tuple[int, int]](), None
    for message in messages:
        if message.seq < 0:  # From before the recording, such as the calibration in force.
            continue
        account.stored += 1
        spans[message.run] = spans.get(message.run, (message.seq,))[0], message.seq + 1
        if isinstance(message, ImuSample):
            account.lost["link"] += message.missed
        elif isinstance(message, Gaze):
            if previous and (previous.run, previous.bundle_run) == (message.run, message.bundle_run):
                account.lost["inference"] += max(
                    0, message.pulse - previous.pulse - message.seq + previous.seq
                )
            previous = message
    for (lost_topic, run), gaps in reported.messages.items():
        for gap in gaps if lost_topic == topic else ():
            account.lost[TRANSPORT] += len(gap)
            first, end = spans.get(run, (gap.start, gap.stop))
            spans[run] = min(first, gap.start), max(end, gap.stop)
    numbered = sum(end - first for first, end in spans.values())
    account.lost[FILE] = numbered - account.stored - account.lost[TRANSPORT]
    account.lost = +account.lost
    return account


def account_bundles(
    recording: Recording,
    reported: ReportedLosses,
    has_frame: Callable[[Bundle, str], bool],
    progress: Progress,
) -> tuple[Account, Account]:
    """The accounts of bundles and of frames. A bundle is lost if the recording lacks a frame that was due."""
    spoiled, frames = Counter[str](), Account()

    def checked() -> Iterator[Bundle]:
        for bundle in tracked(recording.messages(Bundle), "Counting", recording.count(Bundle), progress):
            due = recording.frames_due(bundle)
            frames.lost.update(bundle.absent.values())
            frames.incomplete += bool(bundle.absent)
            kept = sum(has_frame(bundle, camera) for camera in bundle.frames)
            frames.stored += kept
            if kept < len(due) or (bundle.run, bundle.pulse) in reported.frames:
                frames.lost[reported.of_frames(bundle)] += len(bundle.frames) - kept
                spoiled[reported.of_frames(bundle)] += bool(due)
            yield bundle

    bundles = account_topic("bundle", checked(), reported)
    bundles.stored -= spoiled.total()
    bundles.lost += spoiled
    frames.lost = +frames.lost
    return bundles, frames


def account_all(
    recording: Recording, has_frame: Callable[[Bundle, str], bool], progress: Progress
) -> dict[str, Account]:
    """Bundles, frames, and every other topic that has anything to show."""
    reported = ReportedLosses(recording)
    bundles, frames = account_bundles(recording, reported, has_frame, progress)
    accounts = {"bundle": bundles, "frames": frames}
    for topic in TOPICS:
        if topic.type is not Bundle:
            task, total = f"Counting {topic.name}", recording.count(topic.type)
            messages = tracked(recording.messages(topic.type), task, total, progress)
            if (account := account_topic(topic.name, messages, reported)).issued:
                accounts[topic.name] = account
    return accounts
