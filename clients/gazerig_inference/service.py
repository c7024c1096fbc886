"""The inference process: a tracker between the bus and the frame ring."""

import logging
import time
from contextlib import ExitStack, suppress
from typing import Any

import cv2
import msgspec
import zmq

from gazerig_inference.catalogue import open_tracker, warm_up
from gazerig_inference.follower import Eyes
from gazerig_inference.store import Store
from gazerig_inference.tracking import BaseTracker
from gazerig_protocol.bus import Publisher, Subscriber
from gazerig_protocol.commands import Commander, CommandServer
from gazerig_protocol.errors import FrameGone, GazerigError, NoAnswer, Refused
from gazerig_protocol.lifecycle import Notifier, stop_on_signals
from gazerig_protocol.messages import gaze as messages
from gazerig_protocol.messages.acquisition import Bundle, Describe, Health, RecallSubject, Subject
from gazerig_protocol.messages.base import Command
from gazerig_protocol.messages.gaze import Calibration, Gaze
from gazerig_protocol.rigfile import parse_rig
from gazerig_protocol.ring import FrameReader
from gazerig_protocol.runtime import Runtime

log = logging.getLogger(__name__)

BACKLOG_NS = 1_500_000_000  #: Older bundles are skipped, so that a slow host falls no further behind.


class Service:
    def __init__(
        self, publisher: Publisher, commander: Commander, store: Store, model: str, eyes: Eyes
    ) -> None:
        self._publisher, self._commander, self._store = publisher, commander, store
        self._model, self._eyes = model, eyes
        self._reader = FrameReader()
        self._tracker: BaseTracker | None = None
        self._run = ""
        self._fault: str | None = None

    def take(self, message: Bundle | Subject | Health) -> None:
        tracker = self._tracker if message.run == self._run else self._meet_daemon(message.run)
        if tracker is None:
            return
        if isinstance(message, Subject):
            for event in tracker.finish():
                self._publisher.publish(event)
            tracker.new_subject(message.subject)
            log.info("A new subject: the calibration is cleared.")
        elif isinstance(message, Bundle):
            gaze = self._track(tracker, message)
            for outcome in (gaze, *tracker.events(gaze)):
                self._publisher.publish(outcome)
            if tracker.fault and not self._fault:
                log.error("%s", tracker.fault)
            self._fault = tracker.fault

    def obey(self, command: Command[Any]) -> object:
        tracker = self._tracker
        if isinstance(command, messages.CurrentCalibrations):
            return tuple(tracker.calibrations.values()) if tracker else ()
        if tracker is None:
            raise GazerigError("Inference has not heard from the daemon yet. See `gazerig status`.")
        match command:
            case messages.Calibrate(looks):
                return self._announce(tracker, tracker.calibrate(looks))
            case messages.Validate(looks):
                return self._announce(tracker, tracker.validate(looks))
            case messages.DriftCheck(look):
                return self._announce(tracker, tracker.drift_check(look))
            case messages.LoadCalibration():
                saved = self._store.load(tracker.rig, tracker.model_name, tracker.subject)
                loaded = msgspec.structs.replace(saved, t_ns=time.monotonic_ns(), looks=())
                tracker.apply(loaded)
                self._publisher.publish(loaded)
                return loaded
            case messages.UseEyes(eyes):
                before = messages.Tracking(tracker.model_name, self._eyes)
                if eyes != self._eyes:
                    self._reopen(tracker, self._model, eyes)
                return before
            case messages.SwitchModel(model) if model != tracker.model_name:
                self._reopen(tracker, model, self._eyes)
        return None

    def _reopen(self, tracker: BaseTracker, model: str, eyes: Eyes) -> None:
        self._tracker, self._model, self._eyes = open_tracker(tracker.rig, model, eyes), model, eyes
        self._tracker.new_subject(tracker.subject)

    def _meet_daemon(self, run: str) -> BaseTracker | None:
        """A calibration outlives the daemon's restart, unless the rig or the subject has changed."""
        try:
            description = self._commander.call(Describe(), timeout_s=1.0)
        except NoAnswer:
            self._run = run if self._tracker else ""
            return self._tracker
        rig, subject = parse_rig(description.rig), description.health.subject
        if self._tracker is None or self._tracker.rig != rig:
            self._tracker = open_tracker(rig, self._model, self._eyes)
            log.info("Tracking on rig %s with the %s model.", rig.name, self._tracker.model_name)
        if subject and subject != self._tracker.subject:
            self._tracker.new_subject(subject)
        elif self._tracker.subject and not subject:  # Or their calibration could pass for anyone's.
            with suppress(NoAnswer, Refused):
                self._commander.call(RecallSubject(self._tracker.subject), timeout_s=1.0)
        self._run = run
        return self._tracker

    def _track(self, tracker: BaseTracker, bundle: Bundle) -> Gaze:
        if time.monotonic_ns() - bundle.sent_ns > BACKLOG_NS:
            return tracker.skip(bundle, "inference_behind")
        try:
            frames = {name: self._reader.borrow(frame) for name, frame in bundle.frames.items()}
        except FrameGone:
            return tracker.skip(bundle, "frame_overwritten")
        return tracker.process(bundle, frames, lambda: all(map(self._reader.intact, bundle.frames.values())))

    def _announce(self, tracker: BaseTracker, outcome: Calibration) -> Calibration:
        if tracker.subject and outcome in tracker.calibrations.values():
            try:
                self._store.save(tracker.rig, tracker.calibrations.values())
            except OSError as error:
                detail = f"{outcome.detail} It could not be saved for the subject's next visit: {error}."
                outcome = msgspec.structs.replace(outcome, detail=detail.strip())
        self._publisher.publish(outcome)
        verdict = "accepted" if outcome.accepted else "refused"
        log.info("The %s was %s. %s", outcome.kind.replace("_", " "), verdict, outcome.detail)
        return outcome


def serve(runtime: Runtime, store: Store, model: str, eyes: Eyes) -> None:
    """Publish gaze until a signal says stop."""
    cv2.setNumThreads(1)
    notifier = Notifier()
    with stop_on_signals() as stop, ExitStack() as resources:
        warm_up()
        subscriber = resources.enter_context(
            Subscriber[Bundle | Subject | Health](runtime, Bundle, Subject, Health)
        )
        publisher = resources.enter_context(Publisher(runtime, "inference"))
        server = resources.enter_context(CommandServer(runtime, "inference", messages.INFERENCE_COMMANDS))
        service = Service(publisher, resources.enter_context(Commander(runtime)), store, model, eyes)
        poller = zmq.Poller()
        for socket in (subscriber.socket, server.socket):
            poller.register(socket, zmq.POLLIN)
        notifier.ready()
        if not runtime.is_running("daemon"):
            log.info("Waiting for the daemon in %s.", runtime.folder)
        while not stop.is_set():
            ready = dict(poller.poll(200))
            asked_ns = time.monotonic_ns()
            # Everything sent before a command is dealt with first, because the command may refer to it.
            for message in subscriber.drain():
                service.take(message)
                notifier.progress()
                if message.sent_ns > asked_ns or stop.is_set():
                    break
            for request in server.requests() if server.socket in ready else ():
                try:
                    request.answer(service.obey(request.command))
                except GazerigError as error:
                    request.refuse(str(error))
            notifier.progress()
        notifier.stopping()
