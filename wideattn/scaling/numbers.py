"""Numbers as spreadsheets write them, with decimal commas and separators of thousands."""

import re
from collections.abc import Iterable
from typing import Any

_SPACERS = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")
# Such as 1,500 and 1.500.000,00.
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<separator>[.,])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")


def decimal_mark(fractions: Iterable[Any], counts: Iterable[Any]) -> str:
    """That of a table, by its cells that have fractions and those that are whole."""
    has_comma = any("," in str(cell) for cell in fractions)
    return "," if has_comma or any(str(cell).count(".") > 1 for cell in counts) else "."


def fraction(cell: Any) -> float:
    """A small number, such as a loss, whose mark can only be the decimal one."""
    return float(str(cell).replace(",", "."))


def count(cell: Any, mark: str) -> float:
    """A whole number. Only one such as 240.000 takes the table's decimal `mark` to tell."""
    text = _SPACERS.sub("", str(cell).strip())
    if not isinstance(cell, str) or re.fullmatch(rf"\d+{re.escape(mark)}000", text):
        return fraction(text)
    if grouped := _GROUPED.fullmatch(text):
        return fraction(text.replace(grouped["separator"], ""))
    return fraction(text)
