"""The exception that ends a program."""

import pytest
from support import notices, rows, value

RAISES = """
    import json, sys, threading, time
    sys.excepthook = lambda *_: None
    def parse():
        json.loads("{")
    with spanloom.span("load"):
        parse()
"""


def test_summary_says_what_was_raised_and_where_in_the_programs_own_code(record, run):
    trace = record(RAISES, 1)
    assert (rows(trace, "SELECT name, category FROM marks"), notices(trace)) == (
        [("JSONDecodeError", "exception")],
        {},
    )
    shown = run("summary", "run.loom").stdout
    assert "program.py / MainThread: raised JSONDecodeError: Expecting property name" in shown
    assert ", at program.py:6 in <module> > parse (since" in shown


@pytest.mark.parametrize(
    ("raised", "said"),
    [
        (
            r"ValueError('\n====\nit \x1b failed\udcff\nmore' + 'x' * 10**6)",
            r"ValueError: it \x1b failed?",
        ),
        ("type('Odd', (Exception,), {'__str__': lambda _: 1 / 0})", "Odd"),
    ],
)
def test_any_message_gives_one_line(record, run, raised, said):
    record(f"import sys; sys.excepthook = lambda *_: None; raise {raised}", 1)
    assert f"raised {said}, at program.py:2 in <module> (" in run("summary", "run.loom").stdout


def test_one_that_was_only_reported_is_not_marked(record):
    source = """
        import code, sys
        sys.excepthook = lambda *_: None
        code.InteractiveInterpreter().runsource("1 / 0")
        sys.exit(3)
    """
    assert value(record(source, 3), "SELECT count(*) FROM marks") == 0
