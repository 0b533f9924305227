"""The summary page as one file, with the page's own modules and style inside it."""

import base64
import hashlib
import json
import os
import re
from html import escape
from pathlib import Path

from spanloom.model.errors import TraceError, naming
from spanloom.store.drafts import drafted
from spanloom.viewer.report import page_of
from spanloom.viewer.scene import Scene, Snapshot
from spanloom.viewer.summing import work_out

_PAGE = Path(__file__).with_name("page")
_IMPORT = re.compile(r'from "\./([\w.]+)"')
_MARK = '<meta name="generator" content="spanloom">'
_DOCUMENT = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
{mark}
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src data: 'sha256-{digest}'">
<title>{title}</title>
<style>{style}</style>
<script type="importmap">{modules}</script>
<script type="application/json" id="data">{data}</script>
<script type="module" src="{main}"></script>
<header>
<h1>{title}</h1><search></search><button id="theme" title="Light or dark">◐</button>
</header>
<main id="summary"><noscript>This report is drawn by its own script.</noscript></main>
<div id="tip" hidden></div>
</html>
"""


def write_report(snapshot: Snapshot, path: Path) -> None:
    """Only an earlier report is replaced."""
    with naming(path):
        if os.path.lexists(path):
            with path.open("rb") as file:
                if _MARK.encode() not in file.read(256):
                    raise TraceError(f"{path}: exists and is not a report; choose another name")
    scene = Scene(snapshot)
    try:
        page = page_of(scene, work_out(scene))
    finally:
        scene.close()
    data = json.dumps(page, separators=(",", ":")).replace("<", "\\u003c")
    modules = _modules("standalone.js", {})
    imports = json.dumps({"imports": modules})
    document = _DOCUMENT.format(
        mark=_MARK,
        title=escape(os.path.basename(os.path.abspath(snapshot.trace.name))),
        style=(_PAGE / "style.css").read_text("utf-8"),
        modules=imports,
        digest=base64.b64encode(hashlib.sha256(imports.encode()).digest()).decode(),
        data=data,
        main=modules["standalone.js"],
    )
    with drafted(path) as file:
        file.write(document.encode(errors="replace"))


def _modules(name: str, found: dict[str, str]) -> dict[str, str]:
    """A module and all that it imports, as URLs. Those have no folder, so imports go by name."""
    if name not in found:
        source = (_PAGE / name).read_text("utf-8")
        encoded = base64.b64encode(_IMPORT.sub(r'from "\1"', source).encode()).decode()
        found[name] = f"data:text/javascript;charset=utf-8;base64,{encoded}"
        for imported in _IMPORT.findall(source):
            _modules(imported, found)
    return found
