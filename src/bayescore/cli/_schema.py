"""How a model reads a table. A saved model keeps it as plain data, which is a permanent format."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from bayescore._core.estimator import TABLE_SCHEMA
from bayescore.cli import _traits as traits
from bayescore.io._tables import indicator_names

_VERSION = 1
_ENCODINGS = ("values", "text", "indicators", "indicators but first")


def label_text(label: Any) -> str:
    """A class or a state as a table spells it."""
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, bool):
        return str(label).lower()
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


@dataclass(frozen=True)
class Column:
    """A table's column: how its cells are read, and the ``encoding`` in which the model sees them.

    That is its "values" (numbers, days, or the codes of categories), its "text", "indicators" of 0
    and 1 for each category, or "indicators but first".
    """

    name: str
    reading: dict[str, Any] = field(default_factory=lambda: {"kind": "number"})
    encoding: str = "values"

    @property
    def kind(self) -> str:
        return str(self.reading["kind"])

    @property
    def categories(self) -> list[str]:
        return list(self.reading.get("categories", ()))

    @property
    def is_spread(self) -> bool:
        return self.encoding.startswith("indicators")

    @property
    def drops_first(self) -> bool:
        return self.encoding == "indicators but first"

    @property
    def features(self) -> list[str]:
        if not self.is_spread:
            return [self.name]
        return indicator_names([self.name], {self.name: self.reading}, self.drops_first)

    def plain(self) -> dict[str, Any]:
        return {"name": self.name, "encoding": self.encoding} | self.reading

    @classmethod
    def from_plain(cls, data: dict[str, Any]) -> Self:
        reading = dict(data)
        name, encoding = str(reading.pop("name")), reading.pop("encoding")
        if encoding not in _ENCODINGS or "kind" not in reading:
            raise KeyError(encoding)
        return cls(name, reading, encoding)


def text_column(name: str, categories: Any) -> Column:
    """For a model that was given strings in Python."""
    return Column(
        name, {"kind": "category", "categories": list(map(label_text, categories))}, "text"
    )


def features(columns: list[Column]) -> list[str]:
    return [name for column in columns for name in column.features]


@dataclass
class Schema:
    """``per_row`` has a column's name, or one number, for each such argument of the model."""

    inputs: list[Column] = field(default_factory=list)
    covariates: list[Column] = field(default_factory=list)
    targets: list[Column] = field(default_factory=list)
    sequence: str | None = None
    ids: list[str] = field(default_factory=list)
    per_row: dict[str, str | float] = field(default_factory=dict)

    @property
    def input_names(self) -> list[str]:
        return features(self.inputs)

    @property
    def columns(self) -> list[Column]:
        """All that are read as values, each once."""
        named = [Column(name) for name in self.per_row.values() if isinstance(name, str)]
        found: dict[str, Column] = {}
        for each in [*self.inputs, *self.covariates, *self.targets, *named]:
            found.setdefault(each.name, each)
        return list(found.values())

    def plain(self) -> dict[str, Any]:
        roles = ("inputs", "covariates", "targets")
        columns = {role: [each.plain() for each in getattr(self, role)] for role in roles}
        rest = {"sequence": self.sequence, "ids": list(self.ids), "per_row": dict(self.per_row)}
        return {"version": _VERSION} | columns | rest

    def keep_in(self, model: Any) -> None:
        """Give a fitted model this schema, and the names that Python checks a data frame by."""
        setattr(model, TABLE_SCHEMA, self.plain())
        if not (traits.is_network(model) or reads_items(model)):
            model.feature_names_in_ = np.array(self.input_names, object)
        if self.covariates:
            model.covariate_names_in_ = np.array(features(self.covariates), object)

    @classmethod
    def kept_by(cls, model: Any) -> Self | None:
        """None if the model was last fitted in Python."""
        if (data := getattr(model, TABLE_SCHEMA, None)) is None:
            return None
        try:
            if data["version"] > _VERSION:
                raise ValueError("The model's columns are in a newer format. Upgrade bayescore.")
            roles = (data[role] for role in ("inputs", "covariates", "targets"))
            inputs, covariates, targets = (list(map(Column.from_plain, each)) for each in roles)
            ids, per_row = list(map(str, data["ids"])), dict(data["per_row"])
            return cls(inputs, covariates, targets, data["sequence"], ids, per_row)
        except (KeyError, TypeError):
            raise ValueError(
                "The model's record of its columns is damaged. Fit it again."
            ) from None


def reads_items(model: Any) -> bool:
    """Whether a fitted model is a tagger of feature dicts, and not of a matrix."""
    return traits.is_tagger(model) and model._vocabulary is not None
