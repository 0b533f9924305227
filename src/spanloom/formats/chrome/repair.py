"""Rewrite the almost-JSON that real producers emit as strict JSON.

Producers build events by joining strings, so text arrives unescaped and values go missing.
Structure is never guessed: what does not close is beyond repair.
"""

import json
import re

from spanloom.formats.chrome._event import NESTING
from spanloom.formats.chrome.syntax import EVENT_KEY

_GAP = re.compile(rb"[\s,]*+")
_KEY = re.compile(rb"""(?:"((?:[^"\\\n]|\\.)*+)"|'([^'\n]*+)'|([\w$]++))\s*+:\s*+""")
_BARE = re.compile(rb'(?:\([^(){}"]{0,256}+\)|[^,{}\[\]"])*+')
_LITERAL = re.compile(rb"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|true|false|null")
_PYTHON_LITERALS = {b"True": b"true", b"False": b"false", b"None": b"null", b"": b"null"}
_CONTENT = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_SINGLE_QUOTED = re.compile(rb"'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_VALID_ESCAPES = re.compile(rb'(?:[^\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
_PLAIN = re.compile(rb"[ !#-\[\]-~]*+")
_SURROGATE = re.compile("[\ud800-\udfff]")
_QUOTE_OR_ESCAPE = re.compile(rb'(\\.)|"', re.DOTALL)

# What follows a string's closing quote, by where the string stands.
_NEXT_KEY = rb'[\s,]*+"[^"\n]{0,256}+"\s*:'
_NEXT_BARE_KEY = rb"""\s*+,\s*+['\w$]++\s*:"""
_FOLLOWING = {
    "field": _NEXT_KEY + rb'|[\s,]*+\}[\s,]*+(?:\Z|\{\s*+["}]|\]\s*+(?:\Z|[,}\[]))',
    "member": _NEXT_KEY + rb"|[\s,]*+\}\s*+(?:[,{}\]]|\Z)",
    "item": rb"\s*+[,\]]",
}
_ENDS = {place: re.compile(rb'"(?=%s)' % after) for place, after in _FOLLOWING.items()}
_BEFORE_BARE_KEY = re.compile(b'"' + _NEXT_BARE_KEY)
# An event's own keys are the surest sign of where a name ends, even one that lost its quote.
_ENDS_FIELD = re.compile(rb'(?:"\s*+,?|,)(?=\s*+"%s"\s*:)|"(?=\s*+\}[\s,]*+\Z)' % EVENT_KEY)

_ARGS = re.compile(rb'"args"\s*:\s*')
_AFTER_ARGS = re.compile(rb'\s*,\s*"(?:ph|pid|tid|ts|dur|cat)"\s*:')  # keys rare within `args`


def repair_event(text: bytes) -> tuple[bytes, int] | None:
    """The event that opens `text`, and how much it took. `text` stops before the next event."""
    event = text.rstrip(b", \t\r\n")
    if (repaired := rewrite(text)) or not event.endswith(b"}"):
        return repaired
    # The times may be sound: try without a lost last brace, then with `args` set aside.
    repaired = rewrite(event + b"}") or rewrite(_with_args_as_text(event))
    return (repaired[0], len(event)) if repaired else None


def rewrite(text: bytes) -> tuple[bytes, int] | None:
    """The object that opens `text` as strict JSON, and its length in `text`."""
    out, closers, at = [b"{"], [b"}"], 1
    while closers:
        at = _end_of(_GAP, text, at)
        closer = closers[-1]
        if text.startswith(closer, at):
            out.append(closers.pop())
            at += 1
            continue
        if out[-1] not in (b"{", b"["):
            out.append(b",")
        if closer == b"}":
            if not (key := _KEY.match(text, at)):
                return None
            out.append(_quoted(key[key.lastindex or 0]) + b":")
            at = key.end()
        if (opener := text[at : at + 1]) in (b"{", b"["):
            if len(closers) > NESTING:
                return None
            out.append(opener)
            closers.append(b"}" if opener == b"{" else b"]")
            at += 1
        elif scalar := _scalar(text, at, _place(closers)):
            out.append(scalar[0])
            at = scalar[1]
        else:
            return None
    return b"".join(out), at


def _place(closers: list[bytes]) -> str:
    return "field" if len(closers) == 1 else "member" if closers[-1] == b"}" else "item"


def _scalar(text: bytes, at: int, place: str) -> tuple[bytes, int] | None:
    if text.startswith(b'"', at):
        return _string(text, at + 1, place)
    if quoted := _SINGLE_QUOTED.match(text, at):
        return _quoted(quoted[1].replace(b"\\'", b"'")), quoted.end()
    end = _end_of(_BARE, text, at)
    if end == len(text) or (end == at and place == "item"):
        return None
    word = text[at:end].strip()
    if _LITERAL.fullmatch(word):
        return word, end
    return _PYTHON_LITERALS.get(word) or _quoted(word), end  # NaN and inf stay, as text


def _string(text: bytes, start: int, place: str) -> tuple[bytes, int] | None:
    end = _end_of(_CONTENT, text, start)
    found = _ENDS[place].match(text, end) or _BEFORE_BARE_KEY.match(text, end)
    if not found and place == "field":
        found = _ENDS_FIELD.search(text, start)
    found = found or _ENDS[place].search(text, start)
    if not found:
        return None
    return _quoted(text[start : found.start()]), found.start() + 1


def _quoted(content: bytes) -> bytes:
    if _PLAIN.fullmatch(content):
        return b'"' + content + b'"'
    if _VALID_ESCAPES.fullmatch(content):
        escaped = _QUOTE_OR_ESCAPE.sub(lambda found: found[1] or b'\\"', content)
        decoded = json.loads('"' + escaped.decode(errors="replace") + '"', strict=False)
    else:  # one bad escape shows that none was meant, as in C:\work\new
        decoded = content.decode(errors="replace")
    return json.dumps(_SURROGATE.sub("\ufffd", decoded), ensure_ascii=False).encode()


def _with_args_as_text(event: bytes) -> bytes:
    if not (start := _ARGS.search(event)):
        return event
    following = _AFTER_ARGS.search(event, start.end())
    end = following.start() if following else len(event) - 1
    kept = json.dumps({"unparsed": event[start.end() : end].strip().decode(errors="replace")})
    return event[: start.end()] + kept.encode() + event[end:]


def _end_of(pattern: re.Pattern[bytes], text: bytes, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at
