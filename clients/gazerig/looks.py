"""Train the left/right classifier and its eye finder, from recordings or from rendered people."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gazerig_dataset import Recording
from gazerig_inference.eyemodel.sighting import Viewpoint
from gazerig_inference.features import EyeTracker
from gazerig_inference.preferential import classifier
from gazerig_inference.preferential.files import Features, Finder, Rejection, Trained
from gazerig_inference.preferential.finder import Labelled, pyramid, train_finder
from gazerig_inference.preferential.reader import Optics
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.messages.acquisition import Marker
from gazerig_protocol.messages.acuity import LOOKS_PHASE
from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.messages.stimulus import Stimulus
from gazerig_protocol.rig import Rig
from gazerig_protocol.ring import Image

MOST_FINDER_FRAMES = 400
_RENDERED_PEOPLE, _RENDERED_FRAMES = 40, 4


def train_classifier(
    folders: Sequence[Path], features: Features, finder: Finder, rejection: Rejection
) -> tuple[Rig, Trained, float]:
    """From recordings of `gazerig acuity collect`. Also gives the share of their frames answered rightly."""
    recordings = [Recording(folder) for folder in folders]
    rig, examples = recordings[0].rig, []
    people: dict[object, int] = {}
    for recording in recordings:
        if moved := classifier.moved(classifier.geometry_mm(rig), recording.rig):
            raise GazerigError(
                f"{recording.folder} has the {moved} elsewhere than {recordings[0].folder} has. "
                "Train on recordings of one rig."
            )
        person = people.setdefault(recording.manifest.subject or recording.folder.resolve(), len(people))
        reader = classifier.reader_for(recording.rig, features, finder)
        looks = _looks(recording, reader.optics.camera.name)
        if not (found := [classifier.Example(person, target, reader.read(frame)) for target, frame in looks]):
            raise GazerigError(
                f"{recording.folder} holds no whole frames of labelled looks. Make one with "
                "`gazerig acuity collect`."
            )
        examples += found
    trained = classifier.train(rig, examples, features, finder, rejection)
    return rig, trained, classifier.Classifier(rig, trained).share_right(examples)


def _looks(recording: Recording, camera: str) -> Iterator[tuple[ScreenPoint, Image]]:
    stimuli = list(recording.messages(Stimulus))
    for marker in recording.messages(Marker):
        shown = [stimulus for stimulus in stimuli if stimulus.t_ns < marker.t_ns][-1:]
        if marker.capture and shown and shown[0].phase == LOOKS_PHASE and shown[0].target:
            frames = recording.bundle(t_ns=marker.t_ns).frames
            if camera in frames and recording.manifest.frames != "eyes":
                yield shown[0].target, frames[camera]


def finder_from_recordings(folders: Sequence[Path]) -> Finder:
    """gazerig's own detector says where the eyes are, in frames where it finds two."""
    labelled = []
    for recording in map(Recording, folders):
        optics = Optics(recording.rig)
        name, whole = optics.camera.name, recording.manifest.frames != "eyes"
        times_ns = [b.t_ns for b in recording.bundles() if whole and name in b.frames]
        if not times_ns:
            raise GazerigError(f"{recording.folder} holds no whole frames. Record `captures` or `full` ones.")
        for t_ns in times_ns[:: -(-len(times_ns) * len(folders) // MOST_FINDER_FRAMES)]:
            frame = recording.bundle(t_ns=t_ns).frames[name]
            eyes = [eye.pupil[:2] for eye in EyeTracker(optics.px_per_mm).track(frame) if eye.pupil]
            if len(eyes) == 2:
                labelled.append(Labelled(list(pyramid(frame, optics.px_per_mm)), eyes, optics.px_per_mm))
    return train_finder(labelled)


def finder_from_renderings(rigs: Sequence[Rig]) -> Finder:
    """Adults with and without glasses, and infants with and without a patch, as they look about."""
    from gazerig_sim.infant import InfantScene, draw_infant
    from gazerig_sim.infant.vision import Panels
    from gazerig_sim.scene import Scene

    labelled = []
    for number in range(_RENDERED_PEOPLE * len(rigs)):
        rig, seed = rigs[number // _RENDERED_PEOPLE], 900_000 + number
        optics, leds = Optics(rig), tuple(led.channel for led in rig.leds)
        infant = replace(draw_infant(seed), patched=(None, 0, None, 1)[number // 2 % 4], patience_s=1e6)
        scene = (
            InfantScene(rig, infant, Panels(rig, seed))
            if number % 2
            else Scene(rig, seed, glasses=number % 4 == 0)
        )
        viewpoint = Viewpoint(scene.true_rig.camera(optics.camera.name))
        for t_s in range(0, 3 * _RENDERED_FRAMES, 3):
            truth = scene.truth(moment := scene.at(t_s * 10**9))
            eyes = [eye for side, eye in enumerate((truth.left, truth.right)) if side != scene.person.patched]
            pixels = [viewpoint.pixel(np.add(eye.origin_mm, np.multiply(eye.direction, 5))) for eye in eyes]
            if truth.eyes_open and all(pixels) and truth.direction[2] < -0.8:
                frame = np.empty(optics.camera.size_px[::-1], np.uint8)
                scene.render(moment, optics.camera.name, leds, rig.acquisition.exposure_us, 0.0, frame)
                sheets = list(pyramid(frame, optics.px_per_mm))
                labelled.append(Labelled(sheets, [pixel for pixel in pixels if pixel], optics.px_per_mm))
    return train_finder(labelled)
