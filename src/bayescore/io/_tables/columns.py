"""One column's cells as numbers. Its kind is that of its first value, and all must agree."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from unicodedata import normalize

import numpy as np

from bayescore.io._tables.arrow import Cells, decoded, distinct, is_text, matches, pa, pc, to_numpy
from bayescore.io._tables.dates import UNKNOWN_DATE, DateFormat, days
from bayescore.io._tables.numbers import ANY_NUMBER, NumberFormat
from bayescore.io._tables.options import ReadOptions
from bayescore.io._tables.source import Batch, listed, quoted

MAX_CATEGORIES = 1_000
MAX_DECLARED_CATEGORIES = 100_000

_MISSING = {"", "?", r"\n", "na", "n/a", "n.a.", "#n/a", "#na", "<na>"}
_MISSING |= {"nan", "-nan", "nat", "null"}
# Among words, these may well be categories: no symptoms, or the minus strand.
_MISSING_NUMBER = {"none", "-", "--", "–", "—", "."}
_PLAIN = re.compile(r"-?[0-9]+([.,][0-9]+)?(e[+-]?[0-9]+)?")
_SIGN = r"[\p{Sc}%‰<>≤≥~()+−'\s-]"
_QUANTITY = (
    rf"{_SIGN}*\d[\d.,'\s]*{_SIGN}*"
    r"|[+−-]?\d+([.,]\d+ ?| )[\pL°/]{1,4}|\d+:\d\d(:\d\d)?( ?[aApP][mM])?"
    r"|(USD|EUR|GBP|CHF|JPY|R\$|US\$) ?-?\d[\d.,' ]*|[+-]?\d*\.\d+[dD][+-]?\d+"
)


class Column:
    """``kind`` is "number", "date", "category", or None while every cell has been missing."""

    def __init__(
        self,
        name: str,
        entry: Mapping[str, Any] | None,
        declared: bool,
        numbers: NumberFormat,
        options: ReadOptions,
        *,
        gaps_only: bool = False,
    ) -> None:
        self._gaps_only = gaps_only  # then every new category has the code 0
        self.name, self._numbers, self._options = name, numbers, options
        self.kind = entry["kind"] if entry else "category" if declared else None
        self._inferred, self._fixed = self.kind is None, entry is not None
        self._dates = DateFormat(options)
        self._codes = {text: i for i, text in enumerate((entry or {}).get("categories", ()))}
        self._own_missing = sorted({*options.missing, *(entry or {}).get("missing", ())})
        self._missing = _MISSING - {text.lower() for text in options.not_missing if text}
        self._missing |= {text.lower() for text in self._own_missing}
        self._ignores_unknown = (entry or {}).get("unknown") == "missing"
        self._waiting, self._words = False, True
        self._first = ("", "")  # The place and the text of the value that set the kind.
        self.first_missing: str | None = None

    @property
    def waiting(self) -> bool:
        """Whether cells have been seen that only later rows can explain."""
        return (self._waiting and self.kind is None) or self.doubt is not None

    @property
    def doubt(self) -> str | None:
        return self._dates.doubt

    @property
    def changes_no_number(self) -> bool:
        return self.kind in (None, "number") and not self._sentinels

    @property
    def _sentinels(self) -> list[float]:
        """The numbers that stand for a missing value."""
        return [v for text in self._own_missing if (v := self._numbers.value(text)) is not None]

    def forbid_new_categories(self) -> None:
        """Take anything but a date for a number, unless the schema lists its categories."""
        if not self._fixed:
            self.kind, self._inferred, self._words = None, False, False

    def _present(self, cells: Cells) -> Cells:
        """Text without padding, and null where a number or a date is missing."""
        cells = pc.utf8_trim_whitespace(cells)
        spellings = pa.array(sorted(self._missing | _MISSING_NUMBER))
        return pc.if_else(pc.is_in(pc.ascii_lower(cells), spellings), None, cells)

    def _text(self, batch: Batch) -> Cells | None:
        cells = batch.cells[self.name]
        kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        return decoded(cells).cast(pa.string()) if is_text(kind) else None

    def number_texts(self, batch: Batch) -> Cells | None:
        """The cells that may show the file's decimal mark."""
        text = self._text(batch) if self.kind == "number" else None
        return self._present(text) if text is not None and self._own_missing else text

    def learn(self, batch: Batch) -> None:
        """Settle as much as these rows show about the kind and the format."""
        if self.kind is None:
            kind = self._infer(batch)
            self.kind = "number" if kind == "category" and not self._words else kind
        if self.kind == "date" and (text := self._text(batch)) is not None:
            self._dates.learn(batch, self.name, self._present(text))

    def _infer(self, batch: Batch) -> str | None:
        kind = batch.cells[self.name].type
        if pa.types.is_dictionary(kind) or pa.types.is_boolean(kind):
            self._inferred = False
            return "category"
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return "date"
        if (text := self._text(batch)) is None:
            return "number"
        # The usual case, without the patterns below, which are compiled anew for each column.
        first = text[0].as_py() or ""
        if _PLAIN.fullmatch(first) and not (self._own_missing or self._dates.resembles(first)):
            return "number"
        if (present := self._present(text[:64])).null_count == len(present):
            present = self._present(text)
        if present.null_count == len(present):
            self._waiting |= any(t and t.lower() not in self._missing for t in distinct(text)[0])
            return None
        row = int(to_numpy(present.is_valid()).argmax())
        self._first = (batch.place(row, self.name), present[row].as_py())
        if self._dates.resembles(self._first[1]):
            return "date"
        return "number" if matches(present[row : row + 1], ANY_NUMBER)[0] else "category"

    def convert(self, batch: Batch) -> np.ndarray:
        """Numbers, with NaN where missing. New categories get codes in the order they come."""
        values = self._category(batch) if self.kind == "category" else self._quantity(batch)
        if not np.isfinite(values).all():
            if (odd := np.isinf(values)).any():
                raise self._refusal(batch, int(odd.argmax()))
            if self.first_missing is None:
                row = int(np.isnan(values).argmax())
                self.first_missing = self._missing_message(batch, row)
        return values

    def _quantity(self, batch: Batch) -> np.ndarray:
        if (text := self._text(batch)) is None:
            values = self._typed(batch)
        elif self.kind == "date":
            return self._dates.parse(self._present(text))
        elif (plain := self._numbers.parse_plain(text)) is not None:
            values = plain
        else:
            values = self._numbers.parse(self._present(text))
        if self.kind == "number" and (sentinels := self._sentinels):
            # Text that is no number at all is marked by infinity too.
            named = np.isin(values, sentinels) & (text is None or np.isfinite(values))
            values = np.where(named, np.nan, values)
        return values

    def _typed(self, batch: Batch) -> np.ndarray:
        cells, types = decoded(batch.cells[self.name]), pa.types
        kind = cells.type
        if types.is_null(kind):
            return np.full(len(cells), np.nan)
        if self.kind == "date":
            if types.is_timestamp(kind) or types.is_date(kind):
                values = days(cells)
                if self._own_missing:
                    named = self._dates.parse(pa.array(self._own_missing))
                    values[np.isin(values, named)] = np.nan
                return values
        elif types.is_duration(kind):
            return days(cells)
        elif types.is_decimal(kind):
            # By way of text, as the direct cast does not round to the nearest float.
            return to_numpy(cells.cast(pa.string()).cast(pa.float64()))
        elif types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
            values = to_numpy(cells.cast(pa.float64(), safe=False))
            if types.is_float32(kind) and self._sentinels:
                values = np.where(np.isin(values, np.array(self._sentinels, "f4")), np.nan, values)
            return values
        raise self._wrong_type(batch)

    def _wrong_type(self, batch: Batch) -> ValueError:
        return ValueError(
            f"{batch.place(0, self.name)}: the type {batch.cells[self.name].type} cannot be read "
            f"as a {self.kind}. Convert the column, or leave it out."
        )

    def _category(self, batch: Batch) -> np.ndarray:
        try:
            texts, indices = distinct(batch.cells[self.name])
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise self._wrong_type(batch) from None
        codes = np.empty(len(texts))
        new: list[int] = []
        limit = MAX_CATEGORIES if self._inferred else MAX_DECLARED_CATEGORIES
        for index, text in enumerate(texts):
            if text is not None and text not in self._codes:
                lower, text = text.lower(), normalize("NFC", text).replace("\u00a0", " ")
                text = lower if lower in ("true", "false") else text
                if self._fixed and (whole := re.fullmatch(r"(-?\d+)(\.0)?", text)):
                    # A float is 1.0 in one writer's files, and 1 in another's and from Parquet.
                    text = next((t for t in (whole[1], whole[1] + ".0") if t in self._codes), text)
                if not (text in self._codes or lower in self._missing or self._ignores_unknown):
                    if self._gaps_only:
                        codes[index] = 0
                        continue
                    if self._fixed or len(self._codes) == limit:
                        self._require_words(batch, texts, indices, new)
                        raise self._no_room(batch, int((indices == index).argmax()), text, limit)
                    self._codes[text] = len(self._codes)
                    new.append(index)
            codes[index] = np.nan if text is None else self._codes.get(text, np.nan)
        self._require_words(batch, texts, indices, new)
        return codes[indices]

    def _require_words(self, batch: Batch, texts: list, indices: np.ndarray, new: list) -> None:
        """Refuse a column of text in which there are also numbers, amounts or dates."""
        if not self._inferred or not new:
            return
        cells, spell = pa.array([texts[index] for index in new]), self._options.spell
        as_categories = f"{spell('categorical', self.name)} if the column holds categories"
        found = (matches(cells, pattern) for pattern in (ANY_NUMBER, _QUANTITY, UNKNOWN_DATE))
        for index, number, amount, dated in zip(new, *found, strict=True):
            text = texts[index]
            plain = number or self._dates.resembles(text)
            if not (plain or amount or dated):
                continue
            row = int((indices == index).argmax())
            if plain:
                remedy = f"{spell('missing', self._first[1][:60])} if it is a missing value"
                if batch.origin.endswith("line"):
                    remedy += f", {spell('header_line')} if that line has the names"
                raise ValueError(
                    f"{self._first[0]}: {quoted(self._first[1])} is not a "
                    f"{'number' if number else 'date'}, as {quoted(text)} is ({batch.place(row)})."
                    f" Mend it, or give {remedy}, or {as_categories}."
                )
            problem = (
                f"is not a date of a known form. Give its form with {spell('date_format')}, or"
                if dated
                else "is not a plain number. Save the column without units or signs, or give"
            )
            raise ValueError(
                f"{batch.place(row, self.name)}: {quoted(text)} {problem} {as_categories}."
            )

    def _no_room(self, batch: Batch, row: int, text: str, limit: int) -> ValueError:
        place, spell = batch.place(row, self.name), self._options.spell
        if self._fixed:
            return ValueError(
                f"{place}: {quoted(text)} is not among the known categories, "
                f"{listed(list(self._codes))}. Mend it, or give {spell('missing', text[:60])}."
            )
        more = f", or if they are categories, give {spell('categorical', self.name)}"
        return ValueError(
            f"{place}: the column has more than {limit:,} different texts, as an id would. Leave "
            f"it out with {spell('exclude', self.name)}{more if self._inferred else ''}."
        )

    def _refusal(self, batch: Batch, row: int) -> ValueError:
        text, spell = str(batch.cells[self.name][row].as_py()).strip(), self._options.spell
        remedy = f"{spell('missing', text[:60])} if it is a missing value"
        if self._inferred and self._text(batch) is not None:
            remedy += f", or {spell('categorical', self.name)} if the column holds categories"
        if self.kind == "date":
            example = f"its form, as in {spell('date_format', '%d/%m/%y')}"
            problem = f"is not a date of a known form. Mend it, or give {example}, or "
            problem += remedy
        else:
            problem = self._numbers.other_reading(text) or (
                f"is not a finite number. Mend it, or give {remedy}"
            )
        return ValueError(f"{batch.place(row, self.name)}: {quoted(text)} {problem}.")

    def _missing_message(self, batch: Batch, row: int) -> str:
        text = batch.cells[self.name][row].as_py()
        text = "" if text is None else str(text).strip()
        remedy = self._options.gap_remedy
        if self.kind == "category" and text and text.lower() in _MISSING:
            remedy += f", or if it is a category, give {self._options.spell('not_missing', text)}"
        return f"{batch.place(row, self.name)}: the value is missing ({text!r}). {remedy}."

    def finish(self) -> tuple[dict[str, Any], np.ndarray | None]:
        """The column's entry in the schema, and the final code of each code given, if different."""
        entry: dict[str, Any] = {"kind": self.kind or "number"}
        recode = None
        if self.kind == "category":
            entry["categories"] = list(self._codes) if self._fixed else _sorted(list(self._codes))
            if entry["categories"] != list(self._codes):
                recode = np.argsort([self._codes[text] for text in entry["categories"]])
        if self._ignores_unknown:
            entry["unknown"] = "missing"
        if self._own_missing:
            entry["missing"] = self._own_missing
        return entry, recode


def _sorted(texts: list[str]) -> list[str]:
    """By value if all are numbers, and otherwise by code point, as ``numpy.unique`` sorts."""
    with suppress(ValueError):
        if np.isfinite(values := [float(text) for text in texts]).all():
            return [text for _, text in sorted(zip(values, texts, strict=True))]
    return sorted(texts)
