"""Joining a cluster, and what is refused."""

import os
import socket
import sys

import pytest

from bayescore._core import dask_connection
from bayescore._core.cluster import connect, current_cluster, using


def test_local_workers_are_processes_of_one_thread_on_loopback(client):
    threads = client.nthreads()
    assert list(threads.values()) == [1, 1]
    assert all(a.startswith("tcp://127.0.0.1:") for a in [client.scheduler.address, *threads])
    assert client.cluster.scheduler.http_server.address == "127.0.0.1"
    assert os.getpid() not in client.run(os.getpid).values()


def test_a_scheduler_is_joined_and_left_running(client):
    with connect(client.scheduler.address) as second, using(second):
        assert list(current_cluster().map(abs, [-1, 2])) == [1, 2]
        second.close()
        with pytest.raises(ConnectionError, match="scheduler was lost"):
            current_cluster().map(abs, [-1, 2])
    with pytest.raises(ConnectionError, match="client is closed"), using(second):
        pass
    assert client.submit(abs, -1).result() == 1


def test_an_address_where_nothing_answers_gets_one_line(monkeypatch, capfd):
    pytest.importorskip("distributed")
    monkeypatch.setattr(dask_connection, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        message = f"^No Dask scheduler answers at {address}"
        with pytest.raises(ConnectionError, match=message), connect(address):
            pass
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_workers": 0}, "number of workers must be an integer of at least 1; got 0"),
        ({"address": "tcp://127.0.0.1:1", "n_workers": 2}, "not both"),
        ({"address": "tcp://127.0.0.1:port"}, "Write tcp://HOST:PORT"),
        ({"address": ""}, "Write tcp://HOST:PORT"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message), connect(**options):
        pass


def test_what_is_no_client_is_refused():
    with pytest.raises(TypeError, match="Client; got 2"), using(2):
        pass


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match=r"PATH\[dask\]"), connect(n_workers=2):
        pass


@pytest.mark.parametrize(("edition", "words"), [(None, "no"), ("older", "another version of")])
def test_workers_without_this_library_are_refused(client, monkeypatch, edition, words):
    monkeypatch.setattr(dask_connection, "_edition_reader", lambda: lambda: edition)
    message = f"worker at .* has {words} bayescore"
    with pytest.raises(ImportError, match=message), connect(client.scheduler.address):
        pass


def test_a_worker_that_joins_during_a_job_is_checked(client, monkeypatch):
    with using(client):
        client.restart_workers([min(client.nthreads())])
        monkeypatch.setattr(dask_connection, "_edition_reader", lambda: lambda: "older")
        with pytest.raises(ImportError, match="another version of bayescore"):
            current_cluster().map(abs, [-1])
