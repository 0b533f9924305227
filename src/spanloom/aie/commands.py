"""A plan's commands for AMD's tools: `v++` in a shell, and `xsdb` in Tcl."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spanloom.aie import selections
from spanloom.aie.keys import TRACE
from spanloom.aie.plan import Plan


class Project(NamedTuple):
    """What `xsdb` must be told about the design."""

    graphs: Sequence[str]
    work_dir: str
    link_summary: str
    base_address: int


def build_commands(plan: Plan, xlopt: int) -> dict[str, str]:
    """By step, each to be completed with the design's own options."""
    steps = {}
    if plan.entries:
        steps["compile_graph"] = [
            *("-c", "--mode", "aie", "--event-trace=runtime"),
            f"--event-trace-port={plan.port}",
            f"--num-trace-streams={plan.streams}",
            f"--xlopt={xlopt}",
        ]
        if plan.settings.get((TRACE, "start_type")) == "iteration":
            steps["compile_graph"].append("--graph-iterator-event")
    link = _flags(plan.monitors)
    if plan.monitors or "pl-internals" in plan.words:
        stalls = [monitor for monitor in plan.monitors if monitor[0] == "stall"]
        steps["compile_kernels"] = ["-c", "-g", *_flags(stalls)]
        link.insert(0, "-g")
    if plan.request.trace_memory:
        link += ["--profile.trace_memory", plan.request.trace_memory]
    if plan.request.hsdp:
        link.append("--profile.aie_trace_offload=HSDP")
    if link:
        steps["link"] = ["-l", *link]
    return {step: shlex.join(["v++", *flags]) for step, flags in steps.items()}


def xsdb_commands(plan: Plan, project: Project) -> list[str]:
    if not plan.entries:
        return []
    options = {
        "graphs": " ".join(_graphs(plan, project) or ["mygraph"]),
        "work-dir": project.work_dir,
        "link-summary": project.link_summary,
        "base-address": hex(project.base_address),
        "depth": hex(plan.buffer_bytes),
    }
    for key in selections.KEYS:
        if selection := plan.settings.get((TRACE, key)):
            options[key.replace("_", "-")] = selection
    return [
        "connect",
        "ta 1",
        "source $::env(XILINX_VITIS)/scripts/vitis/util/aie_trace.tcl",
        "aietrace start " + " ".join(f"-{name} {_word(value)}" for name, value in options.items()),
        "# Run the host program, and when it has ended:",
        "aietrace stop",
    ]


def xsdb_notes(plan: Plan, project: Project) -> Iterator[str]:
    if plan.entries and not _graphs(plan, project):
        yield "For xsdb, mygraph stands for your graph's name, which --graph fills in."
    if any(entry.tile_kind == "interface" for entry in plan.entries):
        yield "xsdb's options for interface tiles are inferred from those for other tiles."
    if plan.request.start or plan.request.reuse_buffer:
        yield "The xsdb commands neither delay the start nor reuse the buffer."


def _graphs(plan: Plan, project: Project) -> Sequence[str]:
    named = dict.fromkeys(entry.names[0] for entry in plan.entries if entry.names)
    return project.graphs or [name for name in named if name != "all"]


def _flags(monitors: list[tuple[str, str]]) -> list[str]:
    return [word for monitor, target in monitors for word in (f"--profile.{monitor}", target)]


def _word(text: str) -> str:
    """One Tcl word, in which nothing is substituted."""
    if re.fullmatch(r"[\w./-]+", text, re.ASCII):
        return text
    escaped = re.sub(r'[\\"$[\]]', r"\\\g<0>", text)
    return '"' + "".join(c if c.isprintable() else f"\\u{ord(c):04x}" for c in escaped) + '"'
