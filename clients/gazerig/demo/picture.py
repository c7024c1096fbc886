"""One picture of a demo: what the cameras saw, and where the gaze fell."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Ellipse, Rectangle

from gazerig.demo.score import Score
from gazerig_dataset import Recording
from gazerig_protocol.frames import FrameBundle
from gazerig_protocol.messages.gaze import EyeView, Gaze
from gazerig_protocol.messages.stimulus import Stimulus
from gazerig_protocol.rig import Screen
from gazerig_protocol.ring import Image

_PAPER, _PANEL, _INK, _TARGET, _GAZE, _GLINT = (
    "#14171c",
    "#232830",
    "#d7dde5",
    "#ff6b5e",
    "#4cc9f0",
    "#ffd166",
)
_CLOSE_UP_SHARE = 0.045  # Half a close-up's width, as a share of the frame's.
_TARGET_RING_PX = 45


def draw(recording: Recording, score: Score, path: Path) -> None:
    rig = recording.rig
    gazes = {gaze.pulse: gaze for gaze in recording.messages(Gaze)}
    figure = Figure(figsize=(12.6, 9.4), facecolor=_PAPER, layout="constrained")
    rows = figure.add_gridspec(3, 1, height_ratios=(3, 1, 2))
    above, between, below = (figure.add_subfigure(rows[row], facecolor=_PAPER) for row in range(3))
    close_ups = between.subplots(1, 2 * len(rig.cameras), squeeze=False).reshape(-1, 2)
    figure.suptitle(
        f"A simulated subject at {score.rate_hz:.0f} Hz: {score.gaze_error_deg:.2f}° mean error, "
        f"{score.gaze_valid_share:.0%} valid, {score.lost} of {score.bundles} bundles lost",
        color=_INK,
        fontsize=14,
    )
    captures = [bundle for bundle in recording.bundles() if bundle.frames and bundle.pulse in gazes]
    best = max(
        captures, key=lambda bundle: sum(bool(v.pupil_px) for v in _views(gazes[bundle.pulse])), default=None
    )
    views = above.subplots(1, len(rig.cameras), squeeze=False)[0]
    for axes, pair, camera in zip(views, close_ups, rig.cameras, strict=True):
        _frame(axes, f"{camera.name} camera")
        for close_up, anchor in zip(pair, "EW", strict=True):
            close_up.set(anchor=anchor)
            close_up.set_axis_off()
        if best and camera.name in best.frames:
            _draw_camera(axes, list(pair), best, camera.name, gazes[best.pulse])
    stimuli = [s for s in recording.messages(Stimulus) if s.phase == "targets"]
    followed = [gaze for gaze in gazes.values() if stimuli and gaze.t_ns > stimuli[0].t_ns]
    for axes, screen in zip(below.subplots(1, len(rig.screens), squeeze=False)[0], rig.screens, strict=True):
        _draw_screen(axes, screen, stimuli, followed)
    keys = [
        Circle((0, 0), fill=False, color=_TARGET),
        Circle((0, 0), color=_GAZE),
        Circle((0, 0), color=_GLINT),
    ]
    labels = ["target", "gaze sample, and detected pupil", "detected glint"]
    below.legend(
        keys, labels, loc="outside lower center", ncols=3, frameon=False, labelcolor=_INK, handlelength=0.8
    )
    figure.savefig(path, dpi=110)


def _views(gaze: Gaze) -> tuple[EyeView, ...]:
    return gaze.right.views + gaze.left.views


def _frame(axes: Axes, title: str) -> None:
    axes.set(xticks=[], yticks=[], facecolor=_PANEL, aspect="equal")
    axes.set_title(title, color=_INK, fontsize=10)
    axes.spines[:].set_color("#46505e")


def _show(axes: Axes, pixels: Image) -> None:
    axes.imshow(pixels, cmap="gray", norm=PowerNorm(0.7, 0, 255))


def _draw_camera(axes: Axes, close_ups: list[Axes], bundle: FrameBundle, camera: str, gaze: Gaze) -> None:
    pixels = bundle.frames[camera]
    _show(axes, pixels)
    seen = [
        (view.pupil_px, view.glints_px) for view in _views(gaze) if view.camera == camera and view.pupil_px
    ]
    for close_up, ((x, y, a, b, angle_deg), glints) in zip(close_ups, seen, strict=False):
        half = _CLOSE_UP_SHARE * pixels.shape[1]
        axes.add_patch(
            Rectangle((x - half, y - 0.7 * half), 2 * half, 1.4 * half, fill=False, color=_INK, lw=0.5)
        )
        _show(close_up, pixels)
        close_up.add_patch(Ellipse((x, y), 2 * a, 2 * b, angle=angle_deg, fill=False, color=_GAZE, lw=0.9))
        for glint in glints:
            close_up.add_patch(Circle(glint, 4.5, fill=False, color=_GLINT, lw=0.7))
        close_up.set(xlim=(x - half, x + half), ylim=(y + 0.7 * half, y - 0.7 * half))


def _draw_screen(axes: Axes, screen: Screen, stimuli: list[Stimulus], gazes: list[Gaze]) -> None:
    _frame(axes, f"{screen.name} screen")
    axes.set(xlim=(0, screen.size_px[0]), ylim=(screen.size_px[1], 0))
    for target in (stimulus.target for stimulus in stimuli):
        if target and target.screen == screen.name:
            axes.add_patch(
                Circle((target.x_px, target.y_px), _TARGET_RING_PX, fill=False, color=_TARGET, lw=1.3)
            )
    points = [gaze.point for gaze in gazes if gaze.point and gaze.point.screen == screen.name]
    axes.scatter(
        [p.x_px for p in points], [p.y_px for p in points], s=5, color=_GAZE, alpha=0.6, linewidths=0
    )
