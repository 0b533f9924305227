"""Rewrite the almost-JSON that real producers emit as strict JSON.

Producers build events by joining strings, so text arrives unescaped and values go missing.
Structure is never guessed: what does not close is beyond repair.
"""

import json
import re

from spanloom.formats.chrome._event import NESTING

EVENT_KEYS = rb"(?:ph|name|cat|pid|tid|ts|dur|id|id2|args|bp|s|tts|tdur|cname|scope|bind_id)"

_EVENT_KEY = rb'"' + EVENT_KEYS + rb'"\s*:'
_CLOSING_BRACE = rb"\}\s*+(?:[,{}\]]|\Z)"
_GAP = re.compile(rb"[\s,]*+")
_KEY = re.compile(rb"""(?:"((?:[^"\\\n]|\\.)*+)"|'([^'\n]*+)'|([\w$]++))\s*+:\s*+""")
_BARE = re.compile(rb'[^,{}\[\]"]*+')
_LITERAL = re.compile(rb"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|true|false|null")
_PYTHON_LITERALS = {b"True": b"true", b"False": b"false", b"None": b"null", b"": b"null"}
_CONTENT = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_SINGLE_QUOTED = re.compile(rb"'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_VALID_ESCAPES = re.compile(rb'(?:[^\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
_PLAIN = re.compile(rb"[ !#-\[\]-~]*+")
_SURROGATE = re.compile("[\ud800-\udfff]")
_QUOTE_OR_ESCAPE = re.compile(rb'(\\.)|"', re.DOTALL)

# What may follow a string's closing quote.
_AFTER_MEMBER = rb'[\s,]*+(?:"[^"\n]{0,256}+"\s*:|' + _CLOSING_BRACE + rb")|\s*,\s*[\w$]+\s*:"
_AFTER_ITEM = rb"\s*+[,\]]"
_FOLLOWS = {b"}": re.compile(b'"(?:' + _AFTER_MEMBER + b")"), b"]": re.compile(b'"' + _AFTER_ITEM)}
_ENDS_DAMAGED = {
    b"}": re.compile(rb'"(?=[\s,]*+(?:"[^"\n]{0,256}+"\s*:|' + _CLOSING_BRACE + rb"))"),
    b"]": re.compile(rb'"(?=' + _AFTER_ITEM + b")"),
}
# An event's own keys are the surest sign of where a name ends, even one that lost its quote.
_ENDS_FIELD = re.compile(rb'(?:"\s*+,?|,)(?=\s*+' + _EVENT_KEY + rb')|"(?=\s*\}[\s,]*+(?:\Z|\]))')

_ARGS = re.compile(rb'"args"\s*:\s*')
_AFTER_ARGS = re.compile(rb'\s*,\s*"(?:ph|pid|tid|ts|dur|cat)"\s*:')
_EVENT_END = re.compile(rb'\}(?=[\s,]*+(?:\Z|\]\s*+(?:\Z|\}\s*+\Z|,\s*+"\w+"\s*:[^{}]*+\}\s*+\Z)))')


def repair_event(text: bytes) -> tuple[bytes, int] | None:
    """The event that opens `text`, and how much it took. `text` stops before the next event."""
    if (repaired := rewrite(text)) or not (end := _EVENT_END.search(text)):
        return repaired
    event = text[: end.end()]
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
        elif scalar := _scalar(text, at, closer, is_field=len(closers) == 1):
            out.append(scalar[0])
            at = scalar[1]
        else:
            return None
    return b"".join(out), at


def _scalar(text: bytes, at: int, closer: bytes, *, is_field: bool) -> tuple[bytes, int] | None:
    if text.startswith(b'"', at):
        if (
            closer == b"}"
            and _KEY.match(text, at)
            and _ENDS_DAMAGED[closer].match(text, at) is None
        ):
            return b"null", at  # the value is missing, with its comma
        return _string(text, at + 1, closer, is_field=is_field)
    if quoted := _SINGLE_QUOTED.match(text, at):
        return _quoted(quoted[1].replace(b"\\'", b"'")), quoted.end()
    end = _end_of(_BARE, text, at)
    if end == len(text) or (end == at and closer == b"]"):
        return None
    word = text[at:end].strip()
    if _LITERAL.fullmatch(word):
        return word, end
    return _PYTHON_LITERALS.get(word) or _quoted(word), end  # NaN and inf stay, as text


def _string(text: bytes, start: int, closer: bytes, *, is_field: bool) -> tuple[bytes, int] | None:
    end = _end_of(_CONTENT, text, start)
    if _FOLLOWS[closer].match(text, end):
        return _quoted(text[start:end]), end + 1
    found = (is_field and _ENDS_FIELD.search(text, start)) or None
    arguments = _ARGS.search(text, start, found.start()) if found else None
    if not (
        found := found if found and not arguments else _ENDS_DAMAGED[closer].search(text, start)
    ):
        return None
    return _quoted(text[start : found.start()]), found.end()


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
