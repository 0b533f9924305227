"""Short labels for long names, and the names of files."""

import os
import re
from functools import lru_cache

EXPORT_ENDINGS = (".json", ".json.gz", ".pftrace")
_SHORT_ENOUGH = 40
_MOST_READ, _MOST_SHOWN = 16_384, 200
_FRAME = re.compile(r"(?:[^(]*/)?([^/(]+\.py)\((\d+)\): (\S+)")
_METHOD = re.compile(r"<built-in method (\w+) of ([\w.]+) object(?: at 0x[0-9a-f]+)?>")
_BRACKETS = re.compile(r"([<>()])")
_SIGNATURE = re.compile(r"(?:[\w:<>*&]+ )*[\w:<>()]*?(\w+)(<>)?(?:\(\))?(?: const)?")
_IDENTIFIER = re.compile(r"\b[A-Za-z_]\w{3,}\b(?!::)")
# Types, and the wrappers that PyTorch puts around the functor that says what a kernel does.
_UNTELLING = re.compile(
    r"(unsigned|long|short|char|bool|float\d?|double\d?|void|const|true|false|lambda|operator|"
    r"_*half\w*|\w*bfloat16\w*|(bi|[ab]?u)naryfunctor|"
    r"gpu_kernel\w*|func_wrapper_t|reduceop|array|tensoriterator\w*|opaquetype|u?int\d+_t)",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def _without_noise(name: str) -> str:
    outer, template, depth = "", "", 0
    for piece in _BRACKETS.split(name.replace("(anonymous namespace)::", "")):
        depth -= piece in (">", ")")
        if depth == 0:
            outer += piece
            template = "" if piece == "<" else template
        elif outer.endswith("<"):
            template += piece
        depth += piece in ("<", "(")
    if depth or len(outer) > 256 or not (signature := _SIGNATURE.fullmatch(outer)):
        return name
    if not signature[2]:
        return signature[1]
    words = (word for word in _IDENTIFIER.findall(template) if not _UNTELLING.fullmatch(word))
    return f"{signature[1]}<{next(words, '…')}>"


def shortened(name: str) -> str:
    """A C++ signature becomes the function's name and its most telling template argument.

    PyTorch's Python frames get the function's name first, where a narrow label shows it.
    """
    if len(name) <= _MOST_SHOWN and (frame := _FRAME.fullmatch(name)):
        return frame.expand(r"\3 (\1:\2)")
    if method := _METHOD.fullmatch(name):
        return method.expand(r"\2.\1")[:_MOST_SHOWN]
    if (
        _SHORT_ENOUGH < len(name) <= _MOST_READ
        and name.endswith((")", ">", ") const"))
        and (name.startswith(("void ", "nccl")) or "::" in name or "*" in name)
    ):
        name = _without_noise(name)
    return name if len(name) <= _MOST_SHOWN else name[:_MOST_SHOWN] + "…"


def stem_of(name: str) -> str:
    """Without endings, nor the time that msprof adds."""
    base = os.path.basename(os.path.abspath(name)) if name != "-" else "trace"
    return (
        re.sub(r"(_\d{14})?(\.(json|jsonl|loom|pftrace|gz|zst))*$", "", base, count=1, flags=re.I)
        or "trace"
    )
