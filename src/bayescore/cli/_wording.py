"""The library's messages in the shell's terms: flags, files, lines and column names."""

import re
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

# What the user wrote, or named, is in quotes and stays as it is.
_QUOTED = re.compile(r"""((?<!\w)'[^']*'|"[^"]*")""")
_ROW = re.compile(
    r"(?:(?<=\bat )(?:row|step|index)|(?<=\b(?:in|by) )row|^Row) (\d+)(?!\d| of [a-xz])"
)
_COLUMN = re.compile(r"\b([Cc]olumn) (\d+)\b( of (?:X|y|covariates)\b)?")
_DATA = re.compile(r"(?<![\w\-./])(X|y)(?![\w=(\[/-]|\.\w)")
_PHRASES = {
    r" \(index \d+ of sequence \d+\)": "",
    r"Make it NaN( or None)? if it is missing": "Leave the cell empty if it is missing",
    r"([Mm])ake (it|them|the whole row) NaN": r"\1ake \2 empty",
    r"with n_samples=(\d+) and n_features=(\d+)": r"with \1 rows and \2 columns",
    r"the columns of X, n_features=(\d+),": r"the \1 columns to model,",
    r"n_samples=(\d+) rows": r"\1 rows",
    r" Check that axis is the time axis\.": "",
    r"or NaN (if|where) missing": r"or nothing \1 missing",
    r" has NaN at ": " has no value at ",
    r"that are not NaN": "that are not missing",
    r"^Unknown label type: continuous.*": "y has fractions, which are no labels. Fit a regression, "
    "or name the column in --categorical.",
}
# Where an option's name can be nothing else: a message otherwise starts with a capital.
_AS_OPTION = r"(^|\. |\((?=\w+ was )|\b(?:[Ss]et|[Gg]ive|[Rr]aise|[Ll]ower|others as) )"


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
        for name in (name for name in names if name in part):
            own = rf"(?<![\w\-./])(?<!\w\(){name}"
            part = re.sub(rf"{own}=True\b", flag(name), part)
            part = re.sub(rf"{own}=False\b", flag(f"no_{name}"), part)
            part = re.sub(rf"{own}=(?=[ ,.]\D|\.$)", flag(name), part)
            part = re.sub(rf"{own}=", f"{flag(name)} ", part)
            if "_" in name or name in ("tol", "df"):
                part = re.sub(rf"{own}(?![\w\[/-]|\.\w)", flag(name), part)
            else:
                part = re.sub(rf"{_AS_OPTION}{name}(?=[ ,]|\.$)", rf"\1{flag(name)}", part)
        return part

    return _outside_quotes(text, change)


@dataclass
class Wording:
    """``place`` finds a row in the file. The model's row 0 is the file's row ``first``."""

    flags: Collection[str] = ()
    source: str = "the table"
    place: Callable[[int], str] | None = None
    inputs: Sequence[str] = ()
    targets: Sequence[str] = ()
    covariates: Sequence[str] = ()
    first: int = 0

    def _row(self, match: re.Match[str]) -> str:
        try:
            place = self.place(self.first + int(match[1])) if self.place else None
        except IndexError:
            place = None
        if place is None:
            return match[0]
        if not place.startswith(f"{self.source}, "):
            return place  # a file in a folder
        place = place.removeprefix(f"{self.source}, ")
        return place.capitalize() if match[0].startswith("Row") else place

    def _column(self, match: re.Match[str]) -> str:
        names = {" of covariates": self.covariates, " of y": self.targets}.get(
            match[3], self.inputs
        )
        if int(match[2]) >= len(names):
            return match[0]
        return f"{match[1]} {names[int(match[2])]!r}{' of X' * bool(match[3])}"

    def _subject(self, match: re.Match[str]) -> str:
        if match[0] == "y" and len(self.targets) == 1:
            return f"column {self.targets[0]!r} of {self.source}"
        return self.source

    def __call__(self, message: object) -> str:
        text = str(message)
        for phrase, plainer in _PHRASES.items():
            text = re.sub(phrase, plainer, text)

        text = in_flags(text, self.flags)
        for pattern, change in ((_ROW, self._row), (_COLUMN, self._column), (_DATA, self._subject)):
            text = _outside_quotes(text, partial(pattern.sub, change))
        return text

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
