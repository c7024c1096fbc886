"""The report's pictures, as data URLs."""

import base64
import io
import math

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from gazerig_dataset.report.survey import MAP_CELLS, Survey
from gazerig_protocol.rig import Rig

COLOURS = {"both": "#222222", "left": "#0072b2", "right": "#d55e00"}
_WIDTH_IN = 9.6
_MOST_TARGETS = 300


def gaze_on_screens(rig: Rig, survey: Survey) -> str:
    screens = sorted(rig.screens, key=lambda screen: screen.centre_mm[0])
    widths = [screen.size_px[0] / screen.size_px[1] for screen in screens]
    figure = Figure((_WIDTH_IN, min(5, _WIDTH_IN / sum(widths) + 0.6)), layout="constrained")
    peak = max(max(cells.values(), default=1) for cells in survey.maps.values())
    panels = figure.subplots(1, len(screens), squeeze=False, width_ratios=widths)[0]
    for axes, screen in zip(panels, screens, strict=True):
        (width, height), cell_px = screen.size_px, screen.size_px[0] / MAP_CELLS
        counts = np.zeros((math.ceil(height / cell_px), MAP_CELLS))
        for (x, y), count in survey.maps[screen.name].items():
            if 0 <= x < MAP_CELLS and 0 <= y < len(counts):
                counts[y, x] = count
        extent = (0, width, len(counts) * cell_px, 0)
        axes.imshow(counts, "Blues", PowerNorm(0.35, 0, peak), extent=extent, interpolation="nearest")
        shown = [
            look.target for look, _ in survey.targets[:_MOST_TARGETS] if look.target.screen == screen.name
        ]
        axes.scatter(
            [t.x_px for t in shown], [t.y_px for t in shown], 90, "none", edgecolors=COLOURS["right"]
        )
        axes.set(title=screen.name, xlim=(0, width), ylim=(height, 0), xticks=(0, width), yticks=(0, height))
        axes.tick_params(labelsize=8, labelleft=axes is panels[0])
    return data_url(figure)


def over_time(survey: Survey) -> str:
    figure = Figure((_WIDTH_IN, 5.6), layout="constrained")
    across, up, pupils, valid = figure.subplots(4, sharex=True, height_ratios=(3, 3, 2, 1.3))
    for axes, name, label in ((across, "yaw_deg", "Rightwards (°)"), (up, "pitch_deg", "Upwards (°)")):
        axes.plot(*survey.trace(name), color=COLOURS["both"], linewidth=0.9)
        axes.set_ylabel(label)
    for eye in ("left", "right"):
        pupils.plot(*survey.trace(f"{eye}_mm"), color=COLOURS[eye], linewidth=0.9, label=eye)
    pupils.set_ylabel("Pupil (mm)")
    pupils.legend(loc="lower right", bbox_to_anchor=(1, 0.9), ncols=2, frameon=False)
    times_s, shares = survey.trace("valid")
    valid.fill_between(times_s, 100 * np.array(shares), step="mid", color="#009e73", linewidth=0)
    valid.set(ylabel="Valid (%)", ylim=(0, 100), xlim=(0, survey.duration_s), xlabel="Time (s)")
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.align_ylabels()
    return data_url(figure)


def offsets(survey: Survey) -> str:
    figure = Figure((4.4, 4.2), layout="constrained")
    axes, reach_deg = figure.subplots(), 1.0
    for eye in ("left", "right", "both"):
        x, y = np.array([scores[eye].offset_deg for _, scores in survey.targets]).T
        axes.scatter(x, y, 14, COLOURS[eye], label=eye, linewidths=0, alpha=0.8)
        reach_deg = max(reach_deg, 1.1 * np.nan_to_num(np.abs([x, y])).max())
    axes.axhline(0, color="#cccccc", zorder=0)
    axes.axvline(0, color="#cccccc", zorder=0)
    axes.set(xlim=(-reach_deg, reach_deg), ylim=(reach_deg, -reach_deg), aspect=1)
    axes.set(xlabel="Right of the target (°)", ylabel="Below the target (°)")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return data_url(figure)


def data_url(figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=150)
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
