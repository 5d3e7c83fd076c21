"""Numbers as spreadsheets write them, with decimal commas and separators of thousands."""

import re
from collections.abc import Iterable
from typing import Any

_SPACERS = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")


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
    whole, last, rest = (
        re.split(r"([.,])(?=[^.,]*$)", text) if re.search("[.,]", text) else (text, "", "")
    )
    has_only_zeros = last == mark and rest == "000" and whole.isdigit()
    if isinstance(cell, str) and _GROUPED.fullmatch(text) and not has_only_zeros:
        return float(text.replace(last, ""))
    if (grouped := _GROUPED.fullmatch(whole)) and grouped[1] != last:
        whole = whole.replace(grouped[1], "")
    return float(f"{whole}.{rest}" if last else whole)
