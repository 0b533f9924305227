"""Landmarks in a trace's text, for where it is too damaged to parse."""

import itertools
import json
import re

from spanloom.formats.chrome._event import KEYS

EVENT_KEY = b"(?:%s)" % b"|".join([*KEYS, b"bp", b"s", b"tts", b"tdur", b"cname"])
EVENTS_ARRAY = re.compile(rb"""["']traceEvents["']\s*:\s*\[""", re.IGNORECASE)
PHASE = re.compile(rb"""ph(?<!\wph)["']?\s*:""")

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_CLOSING = re.compile(rb'\}[\s,]*+(\])(?=\s*+(?:\Z|\}|,\s*+"))')
_CLOSINGS_TRIED = 64


def is_open(text: bytes) -> bool:
    """Whether JSON text stops before its outermost brace closes."""
    bare = _STRING.sub(b"", text).partition(b'"')[0]
    return bare.count(b"{") > bare.count(b"}")


def is_metadata(text: bytes) -> bool:
    """Whether `text`, from an array's `]` up to an object, can be the keys after the array."""
    return EVENTS_ARRAY.search(text) is not None or _sound_size(text + b"0") > len(text)


def find_closing(text: bytes) -> int:
    """Where the array closes, in text that runs from a damaged event to the file's end."""
    for closing in itertools.islice(_CLOSING.finditer(text), _CLOSINGS_TRIED):
        tail = text[closing.start(1) :].rstrip()
        if tail == b"]" or (tail.endswith(b"}") and _sound_size(tail) > len(tail)):
            return closing.start(1)
    return len(text)


def _sound_size(tail: bytes) -> int:
    """How much of `tail` is JSON that can follow the events; more than all if it ends the file."""
    opening = '{"traceEvents":['
    try:
        json.loads(opening + tail.decode("latin-1"), parse_int=str)
    except json.JSONDecodeError as error:
        return error.pos - len(opening)
    except RecursionError:
        return 0
    return len(tail) + 1
