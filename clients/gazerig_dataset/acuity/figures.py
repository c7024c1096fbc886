"""The acuity page's pictures, as data URLs. They keep their meaning when printed in black and white."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gazerig_dataset.acuity import norms
from gazerig_dataset.acuity.wording import EYES
from gazerig_dataset.report.figures import COLOURS, data_url
from gazerig_protocol.messages.acuity import Acuity, logmar

_MARKS = {
    "hit": ("Looked at it", "o", "#222222"),
    "wrong": ("Looked elsewhere", "x", "#222222"),
    "none": ("No look", "o", "white"),
    "void": ("Void", ".", "#aaaaaa"),
}
_EYE_MARKS = {"both": "o", "left": "<", "right": ">"}
_CPDS = (0.25, 0.5, 1, 2, 4, 8, 16, 32)


def trials(acuity: Acuity) -> str:
    figure = Figure((7.2, 2.5), layout="constrained")
    axes, score, colour = figure.subplots(), acuity.score, COLOURS[acuity.child.eye]
    if score.cpd and score.low_cpd:
        axes.axhspan(score.low_cpd, score.high_cpd or 2 * _CPDS[-1], color=colour, alpha=0.12, linewidth=0)
        axes.axhline(score.cpd, color=colour, linewidth=1, label="Acuity")
    axes.axhline(acuity.limit_cpd, color="#666666", linestyle=":", linewidth=1, label="Screen's limit")
    for response, (label, marker, fill) in _MARKS.items():
        if points := [
            (n, trial.cpd) for n, trial in enumerate(acuity.trials, 1) if trial.response == response
        ]:
            edge = fill if response == "void" else "#222222"
            axes.plot(*zip(*points, strict=True), marker, mfc=fill, mec=edge, markersize=5, label=label)
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.set(xlabel="Trial", xlim=(0, len(acuity.trials) + 1))
    return _finish(figure, axes)


def against_norms(tests: Sequence[Acuity]) -> str:
    figure = Figure((7.2, 2.9), layout="constrained")
    axes = figure.subplots()
    for name, (months, mean, lower), shade in (
        ("Two eyes", norms.BINOCULAR, "#555555"),
        ("One eye", norms.MONOCULAR, "#999999"),
    ):
        if any((test.child.eye == "both") == (name == "Two eyes") for test in tests):
            axes.plot(months, mean, color=shade, linewidth=1.2, label=f"{name}: mean")
            axes.plot(months, lower, "--", color=shade, linewidth=1.2, label=f"{name}: lower limit")
    for number, test in enumerate(tests):
        score, eye = test.score, test.child.eye
        if score.cpd and score.low_cpd:
            age = test.child.corrected_months + 0.4 * (number - (len(tests) - 1) / 2)  # Side by side.
            axes.plot([age, age], [score.low_cpd, score.high_cpd or 1.4 * score.cpd], color=COLOURS[eye])
            axes.plot(age, score.cpd, _EYE_MARKS[eye], color=COLOURS[eye], label=EYES[eye])
            if not score.high_cpd:
                axes.plot(age, 1.4 * score.cpd, marker=6, color=COLOURS[eye])
    axes.set(xlabel="Corrected age (months)", xlim=(0, None))
    return _finish(figure, axes)


def _finish(figure: Figure, axes: Axes) -> str:
    limits = 0.7 * _CPDS[0], 1.5 * _CPDS[-1]
    for side, labels, name in (
        (axes, [f"{cpd:g}" for cpd in _CPDS], "Cycles per degree"),
        (axes.twinx(), [f"{abs(logmar(cpd)):.1f}" for cpd in _CPDS], "logMAR"),
    ):
        side.set(yscale="log", ylim=limits, ylabel=name)
        side.set_yticks(_CPDS, labels)
        side.minorticks_off()
        side.spines["top"].set_visible(False)
    handles, labels = axes.get_legend_handles_labels()
    named = dict(zip(labels, handles, strict=True))
    figure.legend(named.values(), named, loc="outside right upper", frameon=False, fontsize=9)
    return data_url(figure)
