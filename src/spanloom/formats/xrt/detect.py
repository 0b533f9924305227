"""Tell XRT's files by their names and first bytes. `detection` asks, so this imports little."""

import json
import os
import re

PROFILE = "summary.csv"
TRACE_NAME = re.compile(r"(?:(\d{1,9})-)?((?:\w+_trace(?:_\d+)?|user_events)\.csv)")
WORDS_NAME = re.compile(r"(aie|event)_trace\w*\d\.(txt|bin)")
HOST_FILES = {
    "native_trace.csv": "the native API calls",
    "user_events.csv": "the user ranges and events",
    "opencl_trace.csv": "the OpenCL calls",
    "hal_host_trace.csv": "the driver calls",
}
_VTF = re.compile(r"\s*HEADER,*[ \r]*\n[\s,]*VTF File Version,\d")
_SUMMARY = re.compile(r'\s*\{\s*"(?:schema_version|generation|files)"\s*:')
_SUMMARY_PARTS = ('"schema_version"', '"generation"', '"files"')


def _text(head: bytes) -> str:
    return head[:4096].decode(json.detect_encoding(head), "replace")


def is_vtf(head: bytes) -> bool:
    return bool(_VTF.match(_text(head)))


def is_run_summary(head: bytes) -> bool:
    """A Chrome-format file may have some of the same keys."""
    text = _text(head)
    parts = sum(part in text for part in _SUMMARY_PARTS)
    return bool(_SUMMARY.match(text)) and parts > 1 and '"traceEvents"' not in text


def refusal(name: str, head: bytes) -> str:
    """Why a file of AMD's tools is no trace, if it is one of those."""
    if _text(head).lstrip().startswith("<ENTRY>") or name.endswith(".aierun_summary"):
        return (
            "a summary of a Vitis tool, such as the AI Engine simulator's aierun_summary, is only "
            "an index of reports and is not read; open a run on hardware by its xrt.run_summary"
        )
    if re.search(r"VTF\sFile\sType\W", text := _text(head)) and text.lstrip()[:1] not in "[{":
        return "is an XRT trace whose layout or separators were changed; open the original"
    if is_profile_summary(head):
        return "XRT's profile summary has totals, but no events; open its folder"
    if not head and place_of(base := os.path.basename(name))[0] in HOST_FILES:
        return f"is empty; XRT writes {base} only when the program exits cleanly"
    return ""


def is_profile_summary(head: bytes) -> bool:
    return _text(head).startswith("Profile Summary")


def pid_in(head: bytes) -> str:
    """Of the process that wrote a VTF file."""
    return found[1] if (found := re.search(r"\nPID,(\d+)", _text(head))) else ""


def place_of(name: str) -> tuple[str, int]:
    """The name that a file's dumps share, and its number among them."""
    found = TRACE_NAME.match(name)
    return (found[2], int(found[1] or 1)) if found else (name, 1)


def is_first_dump(name: str) -> bool:
    return place_of(name)[1] == 1
