"""The options that settle what a file leaves in doubt."""

import io
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from numbers import Integral, Real
from typing import Any

from bayescore._core.files import FilePath

GROUP_MARKS = " '’\u00a0\u202f\u2009"
OTHER_MARK = {".": ",", ",": "."}

OPTION_HELP = {
    "delimiter": "the character between cells, or tab [detected]",
    "decimal": "the decimal mark, . or , [detected]",
    "thousands": "the mark that sets off thousands [detected]",
    "quote": 'none if quotation marks are ordinary characters, or " if they enclose cells ["]',
    "encoding": "the text encoding, such as cp1251 [UTF-8, UTF-16 or Windows-1252]",
    "header_line": "the line that names the columns, or 0 if none does [detected]",
    "date_format": "how dates are written, in strptime's codes, such as %d/%m/%Y [detected]",
    "missing": "more spellings of a missing value, such as -999",
    "not_missing": "texts that are categories, though they look missing, such as NA",
    "categorical": "columns to read as categories, whatever they hold",
    "keep_empty_rows": "read empty rows as rows of missing values [skip them]",
    "split_at_empty_rows": "end a sequence at each empty row, and number them in a column sequence",
    "scratch": "the folder for scratch files [the system's temporary folder]",
}


def as_texts(values: Any) -> tuple[str, ...]:
    """One name or value, or several, as a tuple."""
    if values is None:
        return ()
    return (str(values),) if isinstance(values, str | Real) else tuple(map(str, values))


@dataclass(kw_only=True)
class ReadOptions:
    """The options of `read_table`. With ``flags``, messages spell them as a shell user does."""

    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    quote: str | None = None
    encoding: str | None = None
    header_line: int | None = None
    date_format: str | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    categorical: Sequence[str] = ()
    keep_empty_rows: bool = False
    split_at_empty_rows: bool = False
    scratch: FilePath | None = None
    flags: bool = False
    gap_remedy: str = "Fill it in or remove the row"

    def __post_init__(self) -> None:
        for name in ("missing", "not_missing", "categorical"):
            setattr(self, name, tuple(text.strip() for text in as_texts(getattr(self, name))))
        if self.keep_empty_rows and self.split_at_empty_rows:
            keep, split = (self.spell(f"{verb}_empty_rows", True) for verb in ("keep", "split_at"))
            raise ValueError(f"Give {keep} or {split}, but not both.")
        if self.delimiter in ("tab", r"\t"):
            self.delimiter = "\t"
        if (mark := self.delimiter) is not None:
            usable = isinstance(mark, str) and len(mark) == 1 and mark.isascii()
            self._require(usable and mark not in '"\r\n\0', "delimiter", "one ASCII character")
        self._require(self.quote in (None, '"', "none"), "quote", 'either " or none')
        self._require(self.decimal in (None, ".", ","), "decimal", "a point or a comma")
        self._require(
            self.thousands in (None, ".", ",", *GROUP_MARKS)
            and (self.thousands is None or self.thousands != self.decimal),
            "thousands",
            "a point, comma, space or apostrophe, and not the decimal mark",
        )
        if (line := self.header_line) is not None:
            self._require(isinstance(line, Integral) and line >= 0, "header_line", "0 or more")
        if self.encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), self.encoding)
            except LookupError:
                self._require(False, "encoding", "the name of a text encoding, such as cp1251")
        if (form := self.date_format) is not None:
            try:
                year = datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(form), form).year
            except Exception:  # A code given twice fails inside the regular expression compiler.
                year = None
            self._require(year == 2001, "date_format", "strptime codes with a year, as in %d/%m/%Y")

    def _require(self, met: bool, name: str, wanted: str) -> None:
        if not met:
            raise ValueError(f"{self.spell(name)} must be {wanted}; got {getattr(self, name)!r}.")

    def spell(self, name: str, value: Any = None) -> str:
        """An option as the user would type it."""
        listed = name in ("missing", "not_missing", "categorical", "exclude")
        if not self.flags:
            return f"{name}=" + ("" if value is None else repr([value] if listed else value))
        flag = "--" + name.replace("_", "-")
        if value is None or value is True:
            return flag
        if listed and "," in value:
            # A bare comma would divide it in two.
            value = '"' + value.replace('"', '""') + '"'
        word = shlex.quote(str(value)) if value != "" else '""'
        return f"{flag}={word}" if word.startswith("-") else f"{flag} {word}"
