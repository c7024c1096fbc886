"""The method of Xiong, Huang and Liu, step by step and whole."""

import cv2
import numpy as np
import pytest
from scipy.stats import multivariate_normal
from typer.testing import CliRunner

from gazerig.cli.main import app
from gazerig_inference.catalogue import open_tracker
from gazerig_inference.features.kernel import frozen
from gazerig_inference.preferential import files, mixture
from gazerig_inference.preferential.classifier import ANSWERS, Classifier, feature, reader_for, train
from gazerig_inference.preferential.finder import find_regions, shipped_finder
from gazerig_inference.preferential.reader import Optics, Reading
from gazerig_inference.preferential.starburst import find_pupil
from gazerig_inference.preferential.symmetry import find_spots
from gazerig_protocol.errors import GazerigError, Refused
from gazerig_protocol.fields import fields
from gazerig_protocol.messages.acquisition import Marker
from gazerig_protocol.messages.acuity import LOOKS_PHASE
from gazerig_protocol.messages.stimulus import Stimulus
from gazerig_sim.infant import draw_infant
from infants import paper
from infants.nursery import infant_sitting, open_eye, seated_at
from inference.pictures import PUPIL, draw_eye, read_set
from inference.sitting import Sitting
from support.recordings import bundle, writing

KINDS = ("paper", "gazerig")


def test_radial_symmetry_places_glints_within_a_fifth_of_a_pixel():
    glints = ((75.2, 64.7), (101.6, 70.3))
    spots = find_spots(frozen(draw_eye(glints=glints)), 7.5)
    assert sorted(spots[:, :2].tolist()) == [pytest.approx(glint, abs=0.2) for glint in glints]
    assert not len(find_spots(frozen(draw_eye(glints=())), 7.5))


@pytest.mark.parametrize("levels", [(8, 18, 70), (30, 110, 200)])
def test_starburst_fits_a_pupil_with_a_glint_on_its_edge(levels):
    found = find_pupil(draw_eye(glints=((93.0, 66.0),), levels=levels))
    assert found[:4] == pytest.approx(PUPIL[:4], abs=0.5)


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (40, 40)])
def test_starburst_finds_nothing_in_nothing(shape):
    assert find_pupil(np.full(shape, 90, np.uint8)) is None


def test_starburst_on_real_eyes(shared_data):
    eyes = read_set(shared_data / "eyes/inp_half")[::5]
    found = [find_pupil(eye.picture) for eye in eyes]
    near = [p and np.hypot(*np.subtract(p[:2], eye.pupil)) <= 2 for p, eye in zip(found, eyes, strict=True)]
    assert sum(map(bool, near)) > 0.8 * len(eyes)


def test_the_feature_has_five_terms_and_no_scale():
    near, far = (Reading(PUPIL._replace(x=k * 14, y=k * 8), (k * (5 + 10j), k * (15 + 10j))) for k in (1, 3))
    assert feature([near, far]) == pytest.approx(np.array([[0.4, -0.2, -0.08, 0.16, 0.04]] * 2))


@pytest.fixture(scope="module")
def overlapping():
    features, sides, people = paper.overlapping_classes(np.random.default_rng(0), 30)
    return features, sides, people, mixture.fit_by_em(features, sides)


def test_likelihoods_and_equation_12_agree_with_scipy(overlapping):
    features, *_, fitted = overlapping
    for side in 0, 1:
        weights, covariances = (
            np.exp(fitted.logits[side]),
            np.linalg.inv(fitted.roots[side] @ fitted.roots[side].swapaxes(1, 2)),
        )
        parts = list(zip(weights, fitted.means[side], covariances, strict=True))
        point = sum(weight * (mean + np.sqrt(3 * np.diag(covariance))) for weight, mean, covariance in parts)
        wanted = np.log(sum(w * multivariate_normal(m, c).pdf([*features[:9], point]) for w, m, c in parts))
        assert [*fitted.log_likelihoods(features[:9])[:, side], fitted.thresholds()[side]] == pytest.approx(
            wanted
        )


@pytest.mark.parametrize("part", range(3))
def test_the_mce_gradient_agrees_with_finite_differences(overlapping, part):
    features, sides, _, fitted = overlapping
    parts = [np.zeros_like(one) for one in fitted]
    parts[part] = np.random.default_rng(part).normal(size=parts[part].shape)
    step = mixture.Mixtures(*parts[:2], np.tril(parts[2]))
    ahead, behind = (fitted.stepped(step, size).loss(features, sides) for size in (1e-5, -1e-5))
    slope = -(fitted.descent(features, sides)[part] * step[part]).sum()
    assert (ahead - behind) / 2e-5 == pytest.approx(slope, rel=1e-4)


def test_mce_lowers_the_error_on_overlapping_classes():
    by_em, by_mce = paper.errors_before_and_after_mce(seed=0, trainings=3)
    assert by_mce < by_em - 0.005


@pytest.fixture(scope="module")
def looks(infant_rig):
    return [paper.film(infant_rig, n, n, 6, 12 * (n >= 6), KINDS, glasses=n % 4 == 3) for n in range(10)]


def trained_on(rig, people, kind="paper"):
    return train(
        rig, [one for person in people for one in paper.examples(person, kind)], kind, shipped_finder()
    )


@pytest.mark.parametrize("kind", KINDS)
def test_new_people_are_told_left_right_or_neither(infant_rig, looks, kind):
    classifier = Classifier(infant_rig, trained_on(infant_rig, looks[:6], kind))
    unseen = [look for person in looks[6:] for look in person]
    ours, papers = (paper.figures(classifier, unseen, kind, rejection) for rejection in ("field", "eq12"))
    assert ours["side_accuracy"] == papers["side_accuracy"] == 1
    assert ours["dropped_share"] < 0.05
    assert ours["away_accepted"] < 0.1 < papers["away_accepted"]
    between = [look for look in unseen if look.between]
    assert len(between) > 5
    assert {classifier.answer(look.readings[kind]) for look in between} == {"neither"}


@pytest.fixture(scope="module")
def model_file(infant_rig, looks, tmp_path_factory):
    files.save(path := tmp_path_factory.mktemp("model") / "sides.json", trained_on(infant_rig, looks))
    return path


def followed(rig, infant, read):
    """What `read` makes of frames in which an infant looks at each field in turn."""
    sitting = infant_sitting(rig, infant)
    for side in (0, 1) * 3:
        sitting.show(centre := fields(rig)[side].centre)
        for _ in range(6):
            sitting.wait(0.5)
            header, truth = sitting.film()
            found, at = read(header, sitting.frames), truth.point
            if truth.eyes_open and truth.fixating and at and paper.apart_deg(rig, at, centre) < 3:
                yield side, truth, found


@pytest.mark.parametrize("patched", [None, 0])
def test_a_model_of_adults_serves_an_infant_and_tells_the_distance(infant_rig, model_file, patched):
    infant = draw_infant(4, months=3, patched=patched)
    seen = list(
        followed(infant_rig, infant, open_tracker(infant_rig, str(model_file), open_eye(infant)).process)
    )
    answered = [one for one in seen if one[2].side]  # A glint can fall in the shadow of the nose.
    assert len(answered) > max(5, 0.7 * len(seen))
    for side, truth, gaze in answered:
        assert (gaze.side, gaze.point) == (ANSWERS[side], fields(infant_rig)[side].centre)
        assert gaze.origin_mm[2] == pytest.approx(truth.origin_mm[2], rel=0.1)


def test_among_eight_glints_the_same_two_are_always_taken(reference_rig):
    rig = reference_rig.model_copy(update={"cameras": reference_rig.cameras[1:2]})
    reader = reader_for(rig, "paper", shipped_finder(), "left")
    seen = followed(rig, draw_infant(500_010, 30, patched=1), lambda _, frames: reader.read(frames["middle"]))
    across = [[], []]
    for side, _, (reading,) in seen:
        across[side].append(reading.vector.real)
    assert min(across[0]) > max(across[1]) + 0.3


def test_a_model_is_tied_to_its_rigs_geometry(infant_rig, model_file):
    open_tracker(seated_at(infant_rig, 505), str(model_file))
    with pytest.raises(Refused, match="seat"):
        open_tracker(seated_at(infant_rig, 600), str(model_file))
    leds = (infant_rig.leds[0].model_copy(update={"position_mm": (-100, -90, 0)}), infant_rig.leds[1])
    with pytest.raises(Refused, match="first LED"):
        open_tracker(infant_rig.model_copy(update={"leds": leds}), str(model_file))


@pytest.mark.parametrize(
    "damage", [lambda text: text[:-40], lambda text: text.replace('"version":1', '"version":2')]
)
def test_a_damaged_model_is_refused(infant_rig, model_file, tmp_path, damage):
    (path := tmp_path / "damaged.json").write_text(damage(model_file.read_text()))
    with pytest.raises(Refused, match="Train again"):
        open_tracker(infant_rig, str(path))


def record_looks(folder, rig, seed):
    sitting, rng = Sitting(rig, seed, glasses=False), np.random.default_rng(seed)
    with writing(folder, rig, "captures") as writer:
        for pulse in range(14):
            sitting.show(target := paper.near_field(rig, rng, pulse % 2, paper.REACH))
            writer.add(Stimulus(t_ns=sitting.t_ns, seq=pulse, phase=LOOKS_PHASE, target=target))
            sitting.wait(1.4)
            sitting.film()
            writer.add(header := bundle(rig, pulse, t_ns=sitting.t_ns))
            writer.add_frame(header, "middle", sitting.frames["middle"])
            writer.add(Marker(t_ns=sitting.t_ns, seq=pulse, text="look", capture=True))
    return str(folder)


def test_both_parts_are_trained_from_a_labs_recordings(infant_rig, tmp_path, monkeypatch):
    def run(*arguments):
        return CliRunner().invoke(app, ["acuity", *map(str, arguments)], catch_exceptions=False).output

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with pytest.raises(Refused, match="gazerig acuity collect"):
        open_tracker(infant_rig, "preferential")
    folders = [record_looks(tmp_path / f"p{seed}", infant_rig, seed) for seed in range(3)]
    with pytest.raises(GazerigError, match="needs 3"):
        run("train", *folders[:2])
    run("train-eyes", *folders, "--out", tmp_path / "eyes.json")
    assert "3 people" in run("train", *folders, "--eye-finder", tmp_path / "eyes.json")

    sitting, finder = Sitting(infant_rig, 9, glasses=False), files.load(tmp_path / "eyes.json", files.Finder)
    _, [(_, [gaze]), *_] = sitting.look(
        fields(infant_rig)[1].centre, [open_tracker(infant_rig, "preferential")]
    )
    assert gaze.side == "right"
    regions = list(find_regions(sitting.frames["middle"], Optics(infant_rig).px_per_mm, finder))
    for eye in gaze.left, gaze.right:
        assert min(cv2.norm(np.subtract(r[1:], eye.views[0].pupil_px[:2])) for r in regions[:2]) < 45  # 8 mm.
    assert finder != shipped_finder()
