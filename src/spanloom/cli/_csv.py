"""Rows as CSV in which text stays text."""

from decimal import Decimal

import cython

from spanloom.cli.text import for_spreadsheet


def csv_text(rows: object) -> str:
    lines = [",".join([cell(value) for value in row]) or '""' for row in rows]
    return "\n".join([*lines, ""])


@cython.cfunc
def cell(value: object) -> str:
    if value is None:
        return ""
    kind = type(value)
    if kind is int or kind is float or kind is Decimal:
        return str(value)
    text: str = str(value)
    is_plain: cython.bint = True
    needs_quotes: cython.bint = False
    letter: cython.Py_UCS4
    for letter in text:
        is_plain &= 32 <= ord(letter) < 127
        # Some spreadsheets split at semicolons and tabs too, and would find a formula after one.
        needs_quotes |= letter in '",;\t\n'
    if text and not (is_plain and (text[0].isalnum() or text[0] == "{")):
        text = for_spreadsheet(text)
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text
