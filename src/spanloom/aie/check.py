"""Find what XRT would ignore or misread in an `xrt.ini`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from spanloom.aie import buffers, ini, selections
from spanloom.aie.arrays import Array
from spanloom.aie.keys import COMPLETE, DEBUG, RETIRED, SECTIONS, TRACE
from spanloom.aie.values import Misread, closest, text
from spanloom.model import units

_LONE_RETURN = re.compile(rb"\r(?![\r\n]|\Z)")
_AFTER_SECTION = re.compile(r"\s*\[[^]]*]\s*([^\s#;=][^#;=]*)=")
_COMMENT = re.compile(r"#|;|//")
_COMMENT_IN_TEXT = re.compile(r"(?:^|\s)(?:#|;|//)")
# Here ; also separates entries, each of which has a colon.
_COMMENT_IN_SELECTION = re.compile(r"#|//|;(?=[\s\"]*[^\s:;\"][^:;]*$)")
_OFF = ("false", "off", "")

Place = tuple[str, str]


class Finding(NamedTuple):
    line: int
    key: str
    effect: str
    fix: str


class Design(NamedTuple):
    """What the file does not say, where the user does."""

    array: Array | None = None
    port: str | None = None
    streams: int | None = None


class Report:
    """`problems` are settings that do not do what they say. `notes` are only worth knowing."""

    def __init__(self, data: bytes, design: Design) -> None:
        self.problems: list[Finding] = []
        self.notes: list[Finding] = []
        self._design = design
        # The file as its writer meant it, so that one slip is reported once. None is unclear.
        self._meant: dict[Place, str | None] = {}
        self._where: dict[Place, ini.Setting] = {}
        self._entries: list[selections.Entry] = []
        parsed = self._read(data)
        self.setting_count = len(parsed.settings)
        sections = {name: self._section(name, line) for name, line in parsed.section_lines.items()}
        for setting in parsed.settings:
            if place := self._place(setting, sections.get(setting.section, "")):
                self._value(setting, place)
        self._switches()
        self._buffer()
        for loser, winner in selections.overridden(self._entries):
            effect = f"'{loser}' selects nothing, since '{winner}' takes precedence on its tiles"
            self.notes.append(self._about((TRACE, loser.key), effect, "Remove one of the two"))
        self.problems.sort(key=lambda finding: finding.line)

    def _problem(self, line: int, key: str, effect: str, fix: str) -> None:
        self.problems.append(Finding(line, key, effect, fix))

    def _about(self, place: Place, effect: str, fix: str) -> Finding:
        return Finding(self._where[place].line, self._where[place].key, effect, fix)

    def _read(self, data: bytes) -> ini.Ini:
        if b"\0" not in data and (found := _LONE_RETURN.search(data)):
            line = data.count(b"\n", 0, found.start()) + 1
            effect = "XRT does not end a line at a lone CR, and takes what follows for the same one"
            self._problem(line, "line ends", effect, "Save the file with LF line ends")
            data = _LONE_RETURN.sub(b"\n", data)
        elif b"\r\n" in data:
            effect = "XRT reads CRLF line ends just as it does LF"
            self.notes.append(Finding(1, "line ends", effect, "They can stay"))
        parsed = ini.read(data)
        for line, subject, cause, fix in parsed.faults:
            self._problem(line, subject, f"XRT ignores the whole file, because {cause}", fix)
        for line, written in enumerate(data.decode(errors="replace").split("\n"), 1):
            if after := _AFTER_SECTION.match(written):
                effect = "XRT ignores what follows a section's name"
                self._problem(line, after[1].strip(), effect, "Move it to a line of its own")
        return parsed

    def _section(self, name: str, line: int) -> str | None:
        """The section that was meant."""
        if name in SECTIONS:
            return name
        meant = closest(name, SECTIONS, 0.65)
        effect = f"XRT {_unknown(name, meant, 'section')}, and ignores every key in it"
        fix = f"Write [{meant}]" if meant else f"Trace settings go under [{DEBUG}] or [{TRACE}]"
        self._problem(line, f"[{name}]", effect, fix)
        return meant

    def _place(self, setting: ini.Setting, section: str | None) -> Place | None:
        """The section and key that were meant. `section` is None if it is beyond guessing."""
        line, key = setting.line, setting.key
        if section and key in SECTIONS[section]:
            return section, key
        if key.startswith("\ufeff"):
            effect = "XRT takes the byte-order mark (BOM) for part of a key, and ignores this line"
            self._problem(line, "encoding", effect, "Save the file as UTF-8 without BOM")
            return None
        if key in RETIRED:
            home, name = RETIRED[key]
            effect = "this key is retired, and current XRT ignores it"
            self._problem(line, key, effect, f"Use {name}{_under(home, section)}")
            self._meant.setdefault((home, name), None)
            self._where.setdefault((home, name), setting)
            return None
        homes = _homes(section or "")
        meant = closest(key.rpartition(".")[2], homes, 0.8 if section in COMPLETE else 0.85)
        if meant == key:
            where = f"under [{setting.section}]" if setting.section else "above the first section"
            self._problem(line, key, f"XRT ignores it {where}", f"Move it under [{homes[key]}]")
        elif meant:
            effect = f"XRT {_unknown(key, meant, 'key')}, and ignores it"
            self._problem(line, key, effect, f"Write {meant}{_under(homes[meant], section)}")
        elif section == "":
            effect = "XRT ignores a key above the first section"
            self._problem(line, key, effect, "Move it under its section")
        elif section in COMPLETE:
            self._problem(line, key, "XRT knows no such key, and ignores it", "Remove it")
        elif section:
            self._without_comment(setting, _COMMENT_IN_TEXT, "")
        return (homes[meant], meant) if meant else None

    def _value(self, setting: ini.Setting, place: Place) -> None:
        read, default = SECTIONS[place[0]][place[1]]
        self._where[place] = setting
        if place[0] == TRACE and place[1] in selections.KEYS:
            self._meant[place] = self._selection(setting, place[1])
            return
        outcome = ""
        try:
            read(setting.value, default)
        except Misread as misread:
            outcome = misread.effect
        pattern = _COMMENT_IN_TEXT if read is text else _COMMENT
        try:
            self._meant[place] = read(self._without_comment(setting, pattern, outcome), default)
        except Misread as misread:
            self._problem(setting.line, setting.key, misread.effect, misread.fix)
            # Misread, an off switch may well be on.
            self._meant[place] = None if misread.meant in _OFF else misread.meant

    def _without_comment(self, setting: ini.Setting, start: re.Pattern[str], outcome: str) -> str:
        is_list = setting.key.endswith(("_metrics", "_latency", "_registers"))
        if not (found := (_COMMENT_IN_SELECTION if is_list else start).search(setting.value)):
            return setting.value
        effect = f"the comment counts as part of the value: {outcome or 'XRT does not remove it'}"
        self._problem(setting.line, setting.key, effect, "Move the comment to a line of its own")
        return setting.value[: found.start()].rstrip()

    def _selection(self, setting: ini.Setting, key: str) -> str:
        def misreadings(value: str, entries: list[selections.Entry]) -> Iterator[Misread]:
            for written in selections.split(ini.unquoted(value)):
                try:
                    entries.append(selections.read(key, written, self._design.array))
                except Misread as misread:
                    yield misread

        outcomes = [misread.effect for misread in misreadings(setting.value, [])]
        value = self._without_comment(setting, _COMMENT_IN_SELECTION, "".join(outcomes[-1:]))
        for misread in misreadings(value, self._entries):
            self._problem(setting.line, setting.key, misread.effect, misread.fix)
        return ";".join(selections.split(ini.unquoted(value)))

    def _get(self, section: str, key: str) -> str | None:
        return self._meant.get((section, key), SECTIONS[section][key].default)

    def _is_off(self, section: str, *keys: str) -> bool:
        return all(self._get(section, key) in _OFF for key in keys)

    def _ignored(self, section: str, keys: str, effect: str, fix: str) -> None:
        """Report those of `keys` that are set to something."""
        for key in keys.split():
            if self._meant.get((section, key)) not in (None, "0", *_OFF):
                self.problems.append(self._about((section, key), effect, fix))

    def _switches(self) -> None:
        """Settings that count only while another is on."""
        has_engines = not self._is_off(DEBUG, "aie_trace")
        listed = [place for place, value in self._meant.items() if place[0] == TRACE and value]
        if listed and not has_engines:
            place = (DEBUG, "aie_trace") if (DEBUG, "aie_trace") in self._where else listed[0]
            effect = f"aie_trace is off, so XRT ignores all of [{TRACE}]"
            self.problems.append(self._about(place, effect, f"Set aie_trace=true under [{DEBUG}]"))
        has_json = not self._is_off(DEBUG, "profile_settings", "profiling_runtime_config")
        if self._is_off(TRACE, *selections.KEYS) and not has_json:
            fix = f"Add tile_based_aie_tile_metrics=all:functions under [{TRACE}]"
            self._ignored(DEBUG, "aie_trace", "no tile is selected, so XRT traces nothing", fix)
        elif self._entries and not has_json and all(e.metric_set == "off" for e in self._entries):
            self._ignored(
                DEBUG,
                "aie_trace",
                "every selection is off, so XRT traces nothing",
                "Name a metric set",
            )
        if self._is_off(DEBUG, "device_trace"):
            effect, fix = "device_trace is off, so XRT ignores it", "Set device_trace=fine"
            self._ignored(DEBUG, "stall_trace", effect, fix)
            other = f". For AI Engines, use buffer_size under [{TRACE}]" if has_engines else ""
            self._ignored(DEBUG, "trace_buffer_size", effect, fix + other)
        if self._is_off(DEBUG, "continuous_trace"):
            keys = "trace_buffer_offload_interval_ms trace_file_dump_interval_s"
            effect = "continuous_trace is off, so XRT ignores it"
            self._ignored(DEBUG, keys, effect, "Set continuous_trace=true")
        elif self._is_off(
            DEBUG, "device_trace", "opencl_trace", "lop_trace", "host_trace", "xrt_trace"
        ):
            effect = "it covers only device and OpenCL trace, and both are off, so XRT ignores it"
            other = ". AI Engine trace has periodic_offload instead" if has_engines else ""
            self._ignored(DEBUG, "continuous_trace", effect, "Set device_trace=fine" + other)
        for start in ("time", "iteration"):
            if (actual := self._get(TRACE, "start_type")) not in (start, None):
                effect = f"start_type is {actual}, so XRT ignores it"
                self._ignored(TRACE, f"start_{start}", effect, f"Set start_type={start}")
        if (self._get(DEBUG, "profiling_directory") or "").startswith("/"):
            effect = "current XRT refuses an absolute path"
            self._ignored(DEBUG, "profiling_directory", effect, "Write a relative one")

    def _buffer(self) -> None:
        size = units.size(self._get(TRACE, "buffer_size") or "1M")
        streams = self._design.streams or 1
        if not buffers.stream_bytes(size, streams):
            effect = f"XRT splits it among {streams} streams in pages of 4K, which leaves them none"
            self._ignored(TRACE, "buffer_size", effect, f"Write {4 * streams}K or more")
        interval = int(self._get(TRACE, "buffer_offload_interval_us") or 0)
        if self._is_off(TRACE, "periodic_offload"):
            effect = "periodic_offload is off, so XRT ignores it"
            keys = "reuse_buffer buffer_offload_interval_us"
            self._ignored(TRACE, keys, effect, "Set periodic_offload=true")
        elif self._design.port == "gmio":
            effect = "XRT turns it off on GMIO, so the trace ends when the buffer is full"
            self._ignored(TRACE, "reuse_buffer", effect, "Compile with --event-trace-port=plio")
        elif self._get(TRACE, "reuse_buffer") == "true" and (
            advice := buffers.ring_advice(size, streams, interval)
        ):
            effect = "XRT warns that the buffer may be overrun, which ends the trace"
            fix = f"It advises {' and '.join(advice)}"
            self.notes.append(self._about((TRACE, "reuse_buffer"), effect, fix))


def _homes(section: str) -> dict[str, str]:
    """The keys that a stray one in that section may stand for, each with its own section."""
    # Other tools' sections have keys of their own that are much like the trace's.
    is_other_tool = section.endswith("_settings") and section != TRACE
    candidates = [DEBUG] if is_other_tool else [*reversed(SECTIONS), section]
    return {key: home for home in candidates for key in SECTIONS.get(home, ())}


def _unknown(name: str, meant: str | None, what: str) -> str:
    if meant and name.lower() == meant.lower():
        return f"knows no such {what} in this letter case"
    return f"knows no such {what}"


def _under(home: str, section: str | None) -> str:
    return "" if home == section else f" under [{home}]"
