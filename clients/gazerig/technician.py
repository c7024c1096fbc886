"""The terminal's side of `gazerigd init` and `gazerigd doctor`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
from rich.console import Console
from rich.prompt import Confirm, FloatPrompt, Prompt
from rich.text import Text

from gazerig_daemon.commissioning.finding import Finding
from gazerig_protocol.ring import Image

_PREVIEW_COLUMNS = 72
_SHADES = " .:-=+*#%@"


class Terminal:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, soft_wrap=True)

    def tell(self, text: str) -> None:
        self._console.print(text)

    def show(self, pixels: Image, saved_as: Path) -> None:
        """In the terminal itself, since a rig is often set up over SSH."""
        rows = max(1, round(_PREVIEW_COLUMNS * pixels.shape[0] / pixels.shape[1] / 2))
        small = cv2.resize(pixels, (_PREVIEW_COLUMNS, 2 * rows), interpolation=cv2.INTER_AREA)
        grey = (small * (255 / max(float(np.max(small)), 1))).astype(int).tolist()
        for upper, lower in zip(grey[::2], grey[1::2], strict=True):
            cells = [
                ("▀", f"rgb({a},{a},{a}) on rgb({b},{b},{b})")
                if self._console.color_system
                else _SHADES[(a + b) * len(_SHADES) // 512]
                for a, b in zip(upper, lower, strict=True)
            ]
            self._console.print(Text.assemble(*cells))
        self.tell(f"The whole picture is {saved_as}")

    def choose(self, question: str, options: Sequence[str], default: str) -> str:
        return Prompt.ask(Text(question), choices=list(options), default=default, case_sensitive=False)

    def confirm(self, question: str) -> bool:
        return Confirm.ask(Text(question))

    def number(self, question: str) -> float:
        return FloatPrompt.ask(Text(question))

    def report(self, findings: Iterable[Finding]) -> int:
        """Prints each finding as it comes, and returns the number of faults."""
        faults = 0
        for subject, seen, fix in findings:
            verdict = ("FAULT ", "bold red") if fix else ("ok    ", "green")
            self._console.print(Text.assemble(verdict, f"{subject}: {seen}", f"\n      {fix}" if fix else ""))
            faults += bool(fix)
        return faults
