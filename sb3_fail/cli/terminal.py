"""What reaches the terminal: text that cannot drive it, and the progress of training."""

import re
import sys
import time
from collections.abc import Iterable
from typing import Any, TextIO

# Control characters but the tab and the line feed, marks that reorder or break a line, and halves of characters.
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A log gets a line after this many seconds or this share of the budget, whichever comes first.
LINE_SECONDS, LINE_SHARE = 10, 0.1
# The logged values that progress shows, each as it last was.
SHOWN = "score", "game_value"


def escaped(text: str) -> str:
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(value: Any) -> str:
    """For a cell of a table, where a line break or a tab would pass for our own."""
    return escaped(str(value)).replace("\n", r"\n").replace("\t", r"\t")


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    """Without the place in the source, and without the colours that Gymnasium gives its own."""
    print("warning:", re.sub(r"\x1b\[\d+m", "", str(message)), file=sys.stderr)


class TextOnly:
    """A stream that spells control characters out, whoever prints them. Each line appears at once, in a file too."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(escaped(text))
        if "\n" in text:
            self.stream.flush()
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def isatty(self) -> bool:
        """So that nothing sends colours, which would be spelt out."""
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class Progress:
    """A bar on a terminal, and elsewhere a line now and then."""

    def __init__(self, done: int, total: int) -> None:
        from tqdm import tqdm

        screen = getattr(sys.stdout, "stream", sys.stdout)
        self._bar = tqdm(initial=done, total=total, unit="step", file=screen) if screen.isatty() else None
        self._total, self._started = total, time.monotonic()
        self._last_line = done, self._started
        self._shown: dict[str, str] = {}

    def show(self, done: int, logged: dict[str, float]) -> None:
        """:param logged: the latest entry of the model's history."""
        self._shown |= {name: f"{name} {logged[name]:.3f}" for name in SHOWN if name in logged}
        figures = self._shown.values()
        (steps, then), now = self._last_line, time.monotonic()
        if self._bar is not None:
            self._bar.set_postfix_str(", ".join(figures), refresh=False)
            self._bar.update(done - self._bar.n)
        elif done - steps >= LINE_SHARE * self._total or now - then >= LINE_SECONDS:
            print(f"{done:,} of {self._total:,} steps", f"{now - self._started:.0f} s", *figures, sep=", ")
            self._last_line = done, now

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
