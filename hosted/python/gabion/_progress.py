"""The progress bar, in a terminal or a notebook. It vanishes when the work ends."""

import shutil
import sys
import time
from typing import Any

# Shorter work shows no bar.
_DELAY_SECONDS = 0.4
_MAX_BAR_WIDTH = 40


def _is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class ProgressBar:
    """`is_wanted` overrules the choice to draw only where somebody is watching."""

    def __init__(self, is_wanted: bool | None) -> None:
        self._is_wanted = is_wanted
        self._started = time.monotonic()
        self._line_width = 0
        self._display: Any = None

    def update(self, done: float) -> None:
        """Show that this part of the work is done."""
        seconds = time.monotonic() - self._started
        if self._is_wanted is False or seconds < _DELAY_SECONDS:
            return
        words = f"{done:4.0%}"
        if done > 0:
            words += f", {seconds * (1 - done) / done:.0f} s left"
        if _is_notebook():
            self._show({"text/html": f'<progress value="{done:.3f}"></progress> {words}'})
        elif sys.stderr is not None and (self._is_wanted or sys.stderr.isatty()):
            width = min(_MAX_BAR_WIDTH, shutil.get_terminal_size().columns // 2)
            self._write_line(f"[{'#' * round(done * width):-<{width}}] {words}")

    def clear(self) -> None:
        """Remove the bar, if it has been drawn."""
        if self._display is not None:
            self._show({"text/html": ""})
        if self._line_width > 0:
            self._write_line("")

    def _show(self, content: dict[str, str]) -> None:
        if self._display is None:
            display = sys.modules["IPython"].display.display
            self._display = display(content, raw=True, display_id=True)
        else:
            self._display.update(content, raw=True)

    def _write_line(self, line: str) -> None:
        sys.stderr.write(f"\r{line:<{self._line_width}}\r")
        sys.stderr.flush()
        self._line_width = len(line)
