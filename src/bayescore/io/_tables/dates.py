"""Dates and times as days since 1970, in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import numpy as np

from bayescore.io._tables.arrow import Cells, distinct, pa, pc, to_numpy
from bayescore.io._tables.options import ReadOptions
from bayescore.io._tables.source import Batch, quoted

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_A_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)(?:[a-z]{0,3}day)?,? +)?"
    r"(?P<date>\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)|\d{4}-(?:0\d|1[012])"
    rf"|(?:\d\d?\.?[- /]?)?{_MONTH}[-. /]*(?:\d\d?,? )?(?:\d{{4}}|(?<![a-z])\d\d))"
    r"(?:(?:T|,? +)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)"
    r"\s*(?P<half>[ap]m)?\s*(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?)?",
    re.IGNORECASE | re.ASCII,
)
# Dates that are not read unless their form is given, and must not pass for categories.
UNKNOWN_DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})[ T_]\d\d?([:.h].*)?|\d{8}[ T]\d\d.*"
    r"|.* \d\d?:\d\d:\d\d .*\d{4}|\d\d?\.? \pL+\.? \d{4}( .*)?|\d\d?\. \d\d?\. \d{4}.*"
    r"|(0?[1-9]|1[012])[-/](19|20)\d\d|(19|20)\d\d/(0?[1-9]|1[012])"
)
_YEAR_LAST = re.compile(r"(?:[a-zA-Z]+,? +)?(\d\d?)[-/](\d\d?)[-/]\d{4}")
_PLAIN_FORMS = ("%Y %m %d", "%Y %m", "%d %b %Y", "%b %d %Y", "%b %Y")


def days(cells: Cells) -> np.ndarray:
    """Arrow's dates, timestamps or durations. One instant gives the same bits in any unit."""
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    a_day = _A_DAY[cells.type.unit]
    whole, part = np.divmod(to_numpy(cells.cast(pa.int64()).fill_null(0)), a_day)
    return np.where(to_numpy(cells.is_null()), np.nan, whole + part / a_day)


@lru_cache(maxsize=4096)
def _calendar_day(text: str, day_first: bool) -> str | None:
    forms: tuple[str, ...] = _PLAIN_FORMS
    if re.fullmatch(r"\d\d?\W\d\d?\W\d+", text):
        # Nobody writes the month first with points.
        forms = ("%d %m %Y",) if day_first or "." in text else ("%m %d %Y",)
    for form in forms:
        with suppress(ValueError):
            words = " ".join(re.findall(r"\d+|(?<![a-zA-Z])[a-zA-Z]{3}", text))
            return datetime.strptime(words, form).date().isoformat()
    return None


def _has_shape(date: str, form: str) -> bool:
    """Whether a date has the layout of a format, and so must not be read in another order."""
    layout = re.sub(r"\d\d?", "%d", re.sub(r"\d{4}", "%Y", date))
    return form.replace("%m", "%d").startswith(layout)


class DateFormat:
    """How one column writes its dates: whether the day comes first is learned from the rows."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._day_first: bool | None = None
        self.doubt: str | None = None

    def _as_told(self, text: str) -> datetime | None:
        if form := self._options.date_format:
            with suppress(ValueError):
                moment = datetime.strptime(text, form)
                # strptime would take the number 123411 for 1234-1-1.
                if not text.isdigit() or moment.strftime(form) == text:
                    return moment
        return None

    def resembles(self, text: str) -> bool:
        return bool(self._as_told(text) or _DATE.fullmatch(text))

    def learn(self, batch: Batch, name: str, cells: Cells) -> None:
        if self._options.date_format or self._day_first is not None or self._iso(cells) is not None:
            return
        texts, indices = distinct(cells)
        for index, text in enumerate(texts):
            if text and (match := _YEAR_LAST.match(text)):
                first, second = int(match[1]), int(match[2])
                if (first > 12) != (second > 12):
                    self._day_first, self.doubt = first > 12, None
                    return
                if self.doubt is None and first != second and first <= 12:
                    mark, spell = text[match.end(1)], self._options.spell
                    self.doubt = (
                        f"{batch.place(int((indices == index).argmax()), name)}: {quoted(text)} "
                        "could have the day or the month first. Give "
                        f"{spell('date_format', f'%d{mark}%m{mark}%Y')} or "
                        f"{spell('date_format', f'%m{mark}%d{mark}%Y')}."
                    )

    def _iso(self, cells: Cells) -> np.ndarray | None:
        if "%Y-%d" not in (self._options.date_format or ""):
            for zone in (None, "UTC"):
                with suppress(pa.ArrowInvalid):
                    cells[:64].cast(pa.timestamp("us", zone))
                    return days(cells.cast(pa.timestamp("us", zone)))
        return None

    def _moment(self, text: str) -> datetime | None:
        if (moment := self._as_told(text)) or not (match := _DATE.fullmatch(text)):
            return moment
        day, form = _calendar_day(match["date"], bool(self._day_first)), self._options.date_format
        # The format may be that of the date alone, in a column that also has times.
        if told := self._as_told(match["date"]):
            day = told.date().isoformat()
        elif form and (_YEAR_LAST.match(text) or _has_shape(match["date"], form)):
            return None
        hour = int(match["hour"] or 0)
        if match["half"]:
            hour = hour % 12 + 12 * (match["half"].lower() == "pm") if hour <= 12 else 99
        zone = match["zone"] if (match["zone"] or "z")[0] in "+-" else ""
        with suppress(ValueError):
            return datetime.fromisoformat(f"{day}T{hour:02}{match['rest'] or ''}{zone}")
        return None

    def _days(self, text: str | None) -> float:
        if text is None:
            return np.nan
        if (moment := self._moment(text)) is None:
            return np.inf
        since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
        return since.days + (since - timedelta(since.days)) / timedelta(1)

    def _by_day(self, cells: Cells) -> np.ndarray | None:
        """Where dates are followed by plain times, each date is worked out only once."""
        parts = pc.extract_regex(cells, r"^(?P<day>.+) (?P<time>\d\d:\d\d[:.\d]*)$")
        if parts.null_count > cells.null_count:
            return None
        day, time = parts.flatten()
        _, firsts, indices = np.unique(distinct(day)[1], return_index=True, return_inverse=True)
        known = np.array([self._days(text) for text in cells.take(firsts).to_pylist()])
        if np.isinf(known).any():
            return None
        dates = pa.array(np.floor(np.nan_to_num(known)).astype(np.int32)).cast(pa.date32())
        values = self._iso(
            pc.binary_join_element_wise(dates.cast("string").take(indices), time, " ")
        )
        agree = values is not None and np.array_equal(values[firsts], known, equal_nan=True)
        return values if agree else None

    def parse(self, cells: Cells) -> np.ndarray:
        """The days: NaN for a null, and infinity for a cell that is no date."""
        for quickly in (self._iso, self._by_day):
            if (values := quickly(cells)) is not None:
                return values
        texts, indices = distinct(cells)
        return np.array([self._days(text) for text in texts])[indices]
