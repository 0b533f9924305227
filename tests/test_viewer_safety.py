"""Who may use the viewer's server, and what its SQL box may do."""

import threading
import time

import psutil
import pytest
from support import event, span, wait_for
from viewing import Client, RefusedError

import spanloom
from spanloom.viewer import sql_box

ENDLESS = "SELECT sum(hash(a.range + b.range)) FROM range(10000000) a, range(10000000) b"


@pytest.fixture
def viewer(write):
    events = [span("outer", 0, 9), span("inner", 1, 2), event("s", id=1), event("f", ts=2, id=1)]
    with spanloom.convert(write(events), "t.loom") as trace:
        yield trace.view(browser=False)


@pytest.fixture
def client(viewer):
    return Client(viewer.url)


def workers():
    return [each for each in psutil.Process().children() if "sql_worker" in str(each.cmdline())]


def test_it_listens_on_loopback_only(viewer):
    listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
    assert [address.ip for address in listening if address.port == viewer.port] == ["127.0.0.1"]


def test_every_path_needs_the_token(client):
    token = client.url.path
    assert client.request("GET", token).status == 200
    for path in ("/", "/main.js", "//", token[:-2] + "/", token.upper(), "/%C3%A9/", "/x" + token):
        assert client.request("GET", path).status == 403
        assert client.request("POST", path + "outline", "{}").status == 403
    for name in ("../server.py", "%2e%2e/server.py", "/etc/passwd", "types.d.ts"):
        assert client.request("GET", token + name).status == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9"}, 200),  # a tunnel
        ({"Host": "[::1]:9", "Origin": "http://[::1]:9"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin(client, headers, status):
    response = client.request("POST", client.url.path + "outline", '{"known": 0}', **headers)
    assert response.status == status
    assert not any(name.lower().startswith("access-control") for name in response.headers)


def test_a_body_that_makes_no_sense_is_refused(client):
    for body in ("", "[]", "{", "[" * 100_000, '{"known": true}'):
        assert client.request("POST", client.url.path + "outline", body).status == 400
    large = {"Content-Length": str(1 << 40)}
    assert client.request("POST", client.url.path + "outline", **large).status == 400


def test_sql_reads_every_table_with_exact_integers(client):
    found = client.ask(
        "sql",
        query="""SELECT name, self_ns, 9007199254740993 AS name, (SELECT to_ns FROM flows), NULL
                 FROM spans JOIN tracks USING (track_id) ORDER BY depth DESC; -- done""",
    )
    assert found["rows"] == [
        ["inner", "2000", "9007199254740993", "2000", None],
        ["outer", "7000", "9007199254740993", "2000", None],
    ]
    assert client.ask("sql", query="DESCRIBE spans")["rows"][0][0] == "span_id"
    many = client.ask("sql", query="SELECT repeat('x', 9999) FROM range(1000000000000)")
    assert (len(many["rows"]), len(many["rows"][0][0]), many["is_cut"]) == (1000, 2000, True)


def test_sql_touches_nothing_else(client, tmp_path, write):
    secret = write("word\nhidden\n", "secret.csv")
    spanloom.convert(write([span("hidden", 0, 1)]), "other.loom").close()
    (part,) = (tmp_path / "t.loom").glob("spans*")
    before = {path: path.read_bytes() for path in tmp_path.glob("t.loom/*")}
    for query in (
        f"FROM '{secret}'",
        f"FROM read_text('{secret}')",
        f"FROM '{tmp_path}/t.loom/../other.loom/{part.name}'",
        f"FROM '{tmp_path}/*/{part.name}'",
        f"FROM 'http://{client.url.netloc}/x.parquet'",
        f"SELECT (SELECT 1 FROM Glob('{tmp_path}/*'))",
        f"COPY (SELECT 1) TO '{part}'",
        f"SELECT 1; COPY (SELECT 1) TO '{part}'",
        f"EXPLAIN ANALYZE COPY (SELECT 1) TO '{part}'",
        f"FROM enable_profiling(save_location = '{part}')",
        "FROM query('FROM duckdb_settings()')",
        f"ATTACH '{tmp_path}/new.db'",
        "LOAD json",
        "SET enable_external_access = true",
        "PRAGMA version",
        "FROM os",
    ):
        with pytest.raises(RefusedError, match=r"^422 t\.loom: ") as refusal:
            client.ask("sql", query=query)
        assert "hidden" not in str(refusal.value)
    assert {path: path.read_bytes() for path in tmp_path.glob("t.loom/*")} == before
    assert not (tmp_path / "new.db").exists()


def test_sql_has_limits_of_time_and_memory(client, monkeypatch):
    with pytest.raises(RefusedError, match=r"(?i)memory|alloc"):
        client.ask("sql", query="SELECT length(list_reverse(range(4000000000)))")
    monkeypatch.setattr(sql_box, "SECONDS", 0.5)
    with pytest.raises(RefusedError, match=r"took over 0\.5 s"):
        client.ask("sql", query=ENDLESS)
    monkeypatch.undo()
    assert client.ask("sql", query="SELECT 1")["rows"] == [["1"]]


def test_stop_ends_a_query_and_closing_leaves_no_process(viewer, client):
    outcome = []

    def run():
        with pytest.raises(RefusedError) as refusal:
            client.ask("sql", query=ENDLESS)
        outcome.append(str(refusal.value))

    (running := threading.Thread(target=run)).start()
    wait_for(workers)
    while running.is_alive():
        client.ask("sql")
        time.sleep(0.05)
    assert outcome == ["204 "]
    viewer.close()
    assert not workers()
    with pytest.raises(ConnectionRefusedError):
        client.ask("outline", known=0)


def test_sql_takes_any_text_and_any_path(write, monkeypatch, tmp_path):
    monkeypatch.setenv("SPANLOOM_CACHE_DIR", str(tmp_path / "c[2]"))
    with spanloom.convert(write([span("矩阵", 0, 1)]), "g[1]*?.loom") as trace:
        query = "SELECT depth AS \"µs\" FROM spans WHERE name LIKE '%矩阵%' AND ';' <> '';"
        assert Client(trace.view(browser=False).url).ask("sql", query=query)["rows"] == [["0"]]
