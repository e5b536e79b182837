"""The library's messages in the shell's terms: flags, files, lines and column names."""

import re
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

# What the user wrote, or named, is in quotes and stays as it is.
_QUOTED = re.compile(r"""((?<!\w)'[^']*'|"[^"]*")""")
_ROW = re.compile(r"(?:(?<=\bat )|(?<=\bin )|(?<=\bfrom ))row (\d+(?:,\d{3})*)")
_PHRASES = {
    "Make it NaN if it is missing": "Leave the cell empty if it is missing",
    "Make it NaN or None if it is missing": "Leave the cell empty if it is missing",
    "or NaN if missing": "or empty if missing",
    " has NaN at ": " has no value at ",
    " has nan at ": " has no value at ",
}


class InputError(ValueError):
    """Bad input, already described in the shell's terms."""


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _outside_quotes(text: str, change: Callable[[str], str]) -> str:
    parts = _QUOTED.split(text)
    return "".join(part if number % 2 else change(part) for number, part in enumerate(parts))


def in_flags(text: str, names: Collection[str]) -> str:
    """Spell parameters as flags. One that is also an English word needs a sign that it is meant."""

    def change(part: str) -> str:
        for name in names:
            own = rf"(?<![\w\-./(]){name}"
            part = re.sub(rf"{own}=True\b", flag(name), part)
            part = re.sub(rf"{own}=False\b", flag(f"no_{name}"), part)
            part = re.sub(rf"{own}=(?=[ ,.]\D|\.$)", flag(name), part)
            part = re.sub(rf"{own}=", f"{flag(name)} ", part)
            if "_" in name or name in ("tol", "df"):
                part = re.sub(rf"{own}(?![\w\[/-]|\.\w)", flag(name), part)
            else:
                part = re.sub(rf"(?:^|(?<=\. )){name}(?= (must|has|lists)\b)", flag(name), part)
        return part

    return _outside_quotes(text, change)


@dataclass
class Wording:
    """``place`` finds a row in the file. The model's row 0 is the file's row ``first``."""

    flags: Collection[str] = ()
    source: str = "the table"
    place: Callable[[int], str] | None = None
    inputs: Sequence[str] = ()
    target: str = ""
    first: int = 0

    def _row(self, match: re.Match[str]) -> str:
        try:
            place = self.place(self.first + int(match[1].replace(",", ""))) if self.place else None
        except IndexError:
            place = None
        # The message has named the file already.
        return place.removeprefix(f"{self.source}, ") if place else match[0]

    def _column(self, match: re.Match[str]) -> str:
        known = int(match[2]) < len(self.inputs)
        return f"{match[1]} {self.inputs[int(match[2])]!r}" if known else match[0]

    def _subject(self, match: re.Match[str]) -> str:
        if match[0] == "y" and self.target:
            return f"column {self.target!r} of {self.source}"
        return self.source

    def __call__(self, message: object) -> str:
        text = str(message)
        for phrase, plainer in _PHRASES.items():
            text = text.replace(phrase, plainer)

        def change(part: str) -> str:
            part = re.sub(r"\b([Cc]olumn) (\d+)\b(?! of covariates)", self._column, part)
            return re.sub(r"(?<![\w\-./])(X|y)(?![\w=(\[/-]|\.\w)", self._subject, part)

        text = _outside_quotes(in_flags(text, self.flags), change)
        return _outside_quotes(text, lambda part: _ROW.sub(self._row, part))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Reword what the library raises or warns of meanwhile."""
        show = warnings.showwarning
        warnings.showwarning = lambda message, *rest, **more: show(self(message), *rest, **more)
        try:
            yield
        except InputError:
            raise
        except (ValueError, TypeError, MemoryError, ArithmeticError) as error:
            raise InputError(self(error) or "There is not enough memory.") from error
        finally:
            warnings.showwarning = show
