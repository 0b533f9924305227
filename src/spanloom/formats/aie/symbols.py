"""The functions of a tile's program, by address."""

import ctypes
from bisect import bisect_right
from functools import cache
from pathlib import Path

from spanloom.model.errors import TraceError, naming


class Symbols:
    def __init__(self, path: Path) -> None:
        from elftools.elf.elffile import ELFFile
        from elftools.elf.sections import SymbolTableSection

        with naming(path), path.open("rb") as file:
            try:
                self._functions = sorted(
                    (symbol["st_value"], symbol["st_size"], symbol.name)
                    for section in ELFFile(file).iter_sections("SHT_SYMTAB")
                    if isinstance(section, SymbolTableSection)
                    for symbol in section.iter_symbols()
                    if symbol["st_info"]["type"] == "STT_FUNC" and symbol.name
                )
            except Exception as error:  # on a damaged file, the library raises all kinds
                raise TraceError(f"{path}: is not an ELF program ({error})") from error

    def name_at(self, address: int, *, only_at_entry: bool = False) -> str | None:
        if not (place := bisect_right(self._functions, address, key=lambda each: each[0])):
            return None
        start, size, name = self._functions[place - 1]
        is_within = address == start or (not only_at_entry and (not size or address < start + size))
        return _demangled(name) if is_within else None


@cache
def _demangled(name: str) -> str:
    """By the C++ runtime, which pyarrow has loaded."""
    import pyarrow.lib

    runtime = ctypes.CDLL(pyarrow.lib.__file__)
    demangle = runtime["__cxa_demangle"]
    demangle.restype = ctypes.POINTER(ctypes.c_char)
    if not name.startswith("_Z") or not (plain := demangle(name.encode(), None, None, None)):
        return name
    text = ctypes.string_at(plain).decode(errors="replace")
    runtime.free(plain)
    return text
