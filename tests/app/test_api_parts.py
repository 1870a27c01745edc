"""What the real server would take minutes, or a bug, to show."""

import asyncio
import contextlib
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from hostbench.connection import WRITE_TOKEN
from hostbench.errors import BadInput, CouldNotTell
from hostbench_app.api import application, bodies, errors, groups, listening, metrics
from hostbench_app.api.access import Access
from hostbench_app.api.groups import Groups
from hostbench_app.api.lanes import Lane
from hostbench_fleet.serving import upkeep
from hostbench_fleet.serving.current_list import CurrentList
from support import needs
from support.records import host, store


def commit_together(store, requests):
    async def run():
        grouped = Groups(store, most_items=6)
        return await asyncio.gather(*map(grouped.commit, requests), return_exceptions=True)

    return asyncio.run(run())


def test_requests_share_a_commit_and_each_gets_its_own_results():
    commits = []

    def store(items):
        commits.append(items)
        return [each.upper() for each in items]

    answers = commit_together(store, ["ab", "c", "def", "gh"])
    assert answers == [["A", "B"], ["C"], ["D", "E", "F"], ["G", "H"]]
    assert commits == [list("abcdef"), list("gh")]


def test_a_request_that_cannot_be_stored_fails_alone():
    def store(items):
        if "?" in items:
            raise BadInput("Not that.")
        return [1 / int(each) for each in items]

    one, crash, two, bad, four = commit_together(store, "102?4")
    assert (one, two, four) == ([1], [0.5], [0.25])
    assert (crash.status_code, bad.status_code, bad.detail) == (500, 422, "Not that.")


def test_what_fails_whatever_is_stored_is_nobodys_fault():
    def store(items):
        raise BadInput("The config is broken.")

    assert {type(each) for each in commit_together(store, "abc")} == {CouldNotTell}


def test_a_request_that_gave_up_is_not_stored_later(monkeypatch):
    monkeypatch.setattr(groups, "WAIT_SECONDS", 0.05)
    commits, free = [], threading.Event()

    def store(items):
        commits.append(items)
        free.wait(60)
        return items

    async def run():
        grouped = Groups(store, most_items=1)
        late = await asyncio.gather(*map(grouped.commit, "ab"), return_exceptions=True)
        free.set()
        monkeypatch.undo()
        return [type(each) for each in late], await grouped.commit("c")

    assert asyncio.run(run()) == ([CouldNotTell] * 2, ["c"])
    assert commits == [["a"], ["c"]]


def test_a_lane_refuses_a_long_queue_and_a_long_wait():
    free = threading.Event()

    async def run():
        lane = Lane("it", most=2, seconds=0.05)
        work = (lane.run(lambda: free.wait(60)) for _ in range(3))
        return await asyncio.gather(*work, return_exceptions=True)

    said = [str(each) for each in asyncio.run(run())]
    free.set()
    assert ["Waited" in each for each in said] == [True, True, False] and "limit" in said[2]


@pytest.fixture
def address(home, monkeypatch):
    """Of a server in this process, where its limits can be lowered."""
    monkeypatch.setenv(WRITE_TOKEN, "token")
    monkeypatch.setattr(listening.signal, "signal", lambda *handler: None)
    upkeep.prepare(home)
    server = listening.server_of(application.build(home, Access.from_environment(), []), None)
    with listening.listen("127.0.0.1", 0) as listener, ThreadPoolExecutor(1) as thread:
        thread.submit(server.run, [listener])
        yield listener.getsockname()
        server.should_exit = True


HEAD = b"POST /v1/launches HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer token\r\n"


@contextlib.contextmanager
def stalled(address, sent=HEAD + b"Content-Length: 900\r\n\r\n" + b" " * 600):
    with socket.create_connection(address, 60) as connection:
        connection.sendall(sent)
        yield connection


def is_closed(connection):
    with contextlib.suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


@pytest.mark.parametrize(("limit", "value"), [("MAX_POSTS", 1), ("MAX_HELD_BYTES", 1000)])
def test_waiting_posts_are_limited_and_leave_room_for_reads(address, monkeypatch, limit, value):
    def post():
        return client.post("/v1/launches", content='{"events": []}'.ljust(600)).status_code

    def is_refused_beside_another():
        with stalled(address):
            return client.get("/v1/quarantine").status_code == 200 and post() == 503

    monkeypatch.setattr(bodies, limit, value)
    token = {"Authorization": "Bearer token"}
    with httpx.Client(base_url=f"http://127.0.0.1:{address[1]}", headers=token) as client:
        needs.wait_for(is_refused_beside_another)
        needs.wait_for(lambda: post() == 200)


def test_a_sender_that_stalls_is_let_go(address, monkeypatch):
    monkeypatch.setattr(bodies, "SECONDS_TO_SEND", 0.1)
    with stalled(address) as in_body:
        assert in_body.recv(12) == b"HTTP/1.1 408"
    monkeypatch.setattr(listening, "IDLE_SECONDS", 0.1)
    with stalled(address, HEAD) as in_headers:
        assert is_closed(in_headers)


def test_connections_are_limited(address, monkeypatch):
    monkeypatch.setattr(listening, "MAX_CONNECTIONS", 1)
    monkeypatch.setattr(listening, "IDLE_SECONDS", 600)
    with stalled(address, HEAD), stalled(address, b"") as one_more:
        assert is_closed(one_more)


@pytest.mark.slow
def test_promtool_accepts_the_rules_and_each_fires_when_it_should(cli, tmp_path, request):
    (tmp_path / "rules.yml").write_text(rules := cli("export", "prometheus-rules").out)
    (tmp_path / "cases.yml").write_text(
        cases := request.path.with_name("alert-cases.yml").read_text()
    )
    for words in (["check", "rules", "rules.yml"], ["test", "rules", "cases.yml"]):
        subprocess.run([needs.program("promtool"), *words], cwd=tmp_path, check=True)
    names = [line.split()[-1] for line in rules.splitlines() if "- alert:" in line]
    assert [name for name in names if f'alertname="{name}"' not in cases] == []


@pytest.mark.parametrize(("many", "is_fresh"), [(1, False), (2, True)])
def test_only_a_large_fleets_metrics_are_reused(home, monkeypatch, many, is_fresh):
    monkeypatch.setattr(metrics, "_MANY_HOSTS", many)
    monkeypatch.setattr(metrics, "_READ_SECONDS", 60)
    source = metrics.Metrics(home, CurrentList(home), [])
    for name in ("first", "second"):
        store(home, hosts=[host(name)])
        scraped = asyncio.run(source.scrape())
    assert b'"first"' in scraped and (b'"second"' in scraped) == is_fresh


def test_an_answer_does_not_wait_for_an_acknowledgement():
    with (
        listening.listen("127.0.0.1", 0) as ours,
        socket.create_connection(ours.getsockname()),
        ours.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_a_large_fleets_metrics_are_renewed_behind_a_scrape(home, monkeypatch):
    monkeypatch.setattr(metrics, "_MANY_HOSTS", 1)
    monkeypatch.setattr(metrics, "_READ_SECONDS", 60)
    monkeypatch.setattr(metrics, "_RENEWED_SECONDS", 0)
    source = metrics.Metrics(home, CurrentList(home), [])

    async def scrape_and_renew():
        scraped = await source.scrape()
        await source._renewal
        return scraped

    store(home, hosts=[host("first")])
    asyncio.run(source.scrape())
    store(home, hosts=[host("second")])
    with contextlib.closing(source._side):
        assert b'"second"' not in asyncio.run(scrape_and_renew())
        home.database.unlink()
        assert b'"second"' in asyncio.run(scrape_and_renew())
        assert b"hostbench_database_readable 0" in asyncio.run(source.scrape())


def test_a_flood_of_refusals_is_counted_and_not_logged(caplog):
    refusals = errors._Refusals()
    for status in [503] * (errors.MAX_LINES + 7) + [422]:
        refusals.log(status, "a host", "Why.")
    refusals._start_a_minute()
    assert len(caplog.messages) == errors.MAX_LINES + 2
    assert "422" in caplog.messages[-2] and caplog.messages[-1] == "7 more posts were answered 503."
