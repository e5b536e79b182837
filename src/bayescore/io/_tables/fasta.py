"""FASTA: a row for each letter, with the name of its record."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from bayescore.io._tables.arrow import pa
from bayescore.io._tables.options import ReadOptions
from bayescore.io._tables.source import BATCH_CELLS, Batch, Source, quoted
from bayescore.io._tables.text import MAX_LINE_BYTES, Text

_SYMBOLS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ*-."
_SPACE, _OTHER = -1, -2
_CODES = np.full(256, _OTHER, np.int8)
_CODES[list(b" \t\n")] = _SPACE
_CODES[list(_SYMBOLS.encode())] = _CODES[list(_SYMBOLS.lower().encode())] = range(len(_SYMBOLS))
_AMINO_ACIDS_ONLY = [_SYMBOLS.index(letter) for letter in "EFILPQ"]
_REMARK = re.compile(r"^([>;].*)", re.MULTILINE)


def is_fasta(opening: str) -> bool:
    return bool(re.match(r"\s*+(;.*+\s*+)*+>.*+\s*+($|[>;]|[^\n\t,;|]*+(\n|$))", opening))


class Fasta(Source):
    """The columns are ``id``, the first word of a record's title, and ``symbol``, in capitals."""

    sequence = "id"

    def __init__(self, text: Text, options: ReadOptions) -> None:
        super().__init__(text.label, ["id", "symbol"], options)
        self._text = text
        # Whether it is known what N stands for.
        self.knows_n = "N" in map(str.upper, (*options.missing, *options.not_missing))

    def _runs(self) -> Iterator[list[tuple[str, int, str]]]:
        """For each block of text, its runs of letters, with their record and first line."""
        line, name, title_line, filled = 1, "", 0, True
        while text := self._text.read():
            runs = []
            parts = _REMARK.split(text)
            if len(parts) > 1 and not parts[-1] and len(parts[-2]) > MAX_LINE_BYTES:
                raise ValueError(f"{self.label} has a title of over {MAX_LINE_BYTES:,} bytes.")
            for i, part in enumerate(parts):
                if i % 2 == 0:
                    if part.strip():
                        runs.append((name, line, part))
                        filled = True
                    line += part.count("\n")
                elif part[0] == ">":
                    if not filled:
                        break
                    previous, name = name, "".join(part[1:].split(maxsplit=1)[:1])
                    if name in ("", previous):
                        raise ValueError(
                            f"{self.label}, line {line}: each record needs a name of its own as "
                            f"the first word of its title; got {quoted(part)}."
                        )
                    title_line, filled = line, False
            else:
                yield runs
                continue
            break
        if not filled:
            raise ValueError(
                f"{self.label}, line {title_line}: the record {quoted(name)} has no letters. "
                "Remove it."
            )

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        symbols = pa.array(list(_SYMBOLS))
        for runs in filter(None, self._runs()):
            records, first_lines, texts = zip(*runs, strict=True)
            text = "".join(texts)
            data = np.frombuffer(text.encode("ascii", "replace"), np.uint8)
            sizes = np.array(list(map(len, texts)))
            run = np.repeat(np.arange(len(runs), dtype=np.int32), sizes)
            feeds = np.cumsum(data == ord("\n"), dtype=np.int32)
            starts = np.cumsum(sizes) - sizes
            shifts = np.array(first_lines) - feeds[starts] + (data[starts] == ord("\n"))
            ids = pa.array(records)
            for start in range(0, len(data), BATCH_CELLS):
                codes = _CODES[data[start : start + BATCH_CELLS]]
                if not len(letters := start + np.flatnonzero(codes != _SPACE)):
                    continue
                codes = codes[codes != _SPACE]
                cells = {
                    "id": pa.DictionaryArray.from_arrays(run[letters], ids),
                    "symbol": pa.DictionaryArray.from_arrays(codes, symbols, safe=False),
                }
                lines = shifts[run[letters]] + feeds[letters]
                batch = Batch({name: cells[name] for name in names}, f"{self.label}, line", lines)
                if (odd := codes == _OTHER).any():
                    letter = text[letters[odd.argmax()]]
                    raise ValueError(f"{batch.place(odd.argmax())}: {letter!r} is not a letter.")
                if not self.knows_n and (odd := np.isin(codes, _AMINO_ACIDS_ONLY)).any():
                    raise ValueError(
                        f"{batch.place(odd.argmax())}: {_SYMBOLS[codes[odd.argmax()]]!r} is not a "
                        "nucleotide, so N may not mean a missing one. For proteins, give "
                        f"{self.options.spell('not_missing', 'N')}; or else "
                        f"{self.options.spell('missing', 'N')}."
                    )
                yield batch
