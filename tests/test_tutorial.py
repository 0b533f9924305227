"""Run the commands of docs/tutorial.md, on its stand-in model, and find each fault."""

import os
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from support import SPANLOOM, needs

ROOT = Path(__file__).parents[1]


@needs(find_spec("torch"), "pip install torch")
def test_each_fault_is_found(run, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(SPANLOOM), prepend=os.pathsep)
    settings = {"GLOO_SOCKET_IFNAME": "lo", "PET_LOCAL_ADDR": "127.0.0.1", "OMP_NUM_THREADS": "1"}
    for name, value in (settings | {"COLUMNS": "300"}).items():
        monkeypatch.setenv(name, value)
    Path("examples").symlink_to(ROOT / "examples")
    text = (ROOT / "docs" / "tutorial.md").read_text().replace("\\\n", "")
    commands = list(map(shlex.split, re.findall(r"^spanloom (.*)", text, re.MULTILINE)))
    recordings = [[*words, "--tiny"] for words in commands if words[0] == "record"]
    with ThreadPoolExecutor() as pool:
        done = list(pool.map(lambda words: run(*words, timeout=400), recordings))
    assert [each.returncode for each in done] == [0, 0, 0, 139], [each.stderr for each in done]
    loader, change, straggler, crash, lines = (
        run(*words, check=True).stdout for words in commands if words[0] not in ("record", "view")
    )
    assert "1. The program waits for the data loader" in loader
    assert "ProfilerStep" not in loader and loader.index("job memory") < loader.index("machine")
    assert re.search(r"Time gained(.*\n){3,4}.*DataLoader", change)
    assert re.search(r"1\. The other ranks wait for rank 1.*\n.* more in upload_metrics", straggler)
    assert "exit status 139, as after SIGSEGV" in crash
    assert "> main > Passages.__getitem__ > decode_damaged_record (" in crash
    assert "step 7 was the last to end" in crash
    assert lines.splitlines()[-1].startswith("decode_damaged_record")
