"""The sheets and cards as a PDF, at their true size."""

from pathlib import Path

import cv2
import numpy as np
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from gazerig_inference.geometry.sheets import ART_PX_PER_MM, BOARD, MIRROR, WINDOW_MM, Card, cards
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.rig import Rig
from gazerig_protocol.ring import Image

_PAGE_MM = (297.0, 210.0)  # A4. Everything also lies within US Letter.


def write_pdf(rig: Rig, path: Path) -> int:
    """Returns the number of pages."""
    frame = MIRROR.art()
    left, top, right, bottom = (round(mm * ART_PX_PER_MM) for mm in WINDOW_MM)
    frame[top:bottom, left:right] = 255
    cv2.rectangle(frame, (left, top), (right - 1, bottom - 1), (0,))
    _write(frame, "Cut this window out. Glue the frame flat on a front-surface mirror.", 900, 1.3)
    pages = [
        (BOARD.art(), f"Board. Print at 100%: it should be {BOARD.size_mm[0]:g} mm wide. Glue it on glass."),
        (frame, "Mirror frame. Print at 100%."),
    ]
    for screen in rig.screens:
        one, two, three, four = (_labelled(card) for card in cards(rig) if card.screen is screen)
        advice = (
            f"Cards for screen {screen.name}. Cut along the lines; fix each flush in its picture's corner."
        )
        pages.append((np.block([[one, two], [four, three]]), advice))
    try:
        with PdfPages(path) as document:
            for art, caption in pages:
                _add_page(document, art, caption)
    except OSError as error:
        raise GazerigError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    return len(pages)


def _labelled(card: Card) -> Image:
    art = card.art()
    cv2.rectangle(art, (0, 0), (len(art) - 1, len(art) - 1), (0,), 3)
    _write(art, card.name, len(art) - 15, 0.7)
    return art


def _write(art: Image, text: str, baseline: int, size: float) -> None:
    (width, _), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, size, 2)
    cv2.putText(art, text, ((art.shape[1] - width) // 2, baseline), cv2.FONT_HERSHEY_SIMPLEX, size, (0,), 2)


def _add_page(document: PdfPages, art: Image, caption: str) -> None:
    page = Figure(figsize=(_PAGE_MM[0] / 25.4, _PAGE_MM[1] / 25.4))
    width, height = (px / ART_PX_PER_MM / mm for px, mm in zip(art.shape[::-1], _PAGE_MM, strict=True))
    axes = page.add_axes(((1 - width) / 2, (1 - height) / 2, width, height))
    axes.imshow(art, cmap="gray", vmin=0, vmax=255, interpolation="none", aspect="auto")
    axes.set_axis_off()
    page.text(0.5, (1 - height) / 2 - 0.035, caption, ha="center", size=8)
    page.savefig(document, format="pdf")  # type: ignore[arg-type]
