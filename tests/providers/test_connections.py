import os
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from django_idemmail.exceptions import ConfigurationError, DeliveryFailed
from django_idemmail.transports.http import exchange
from tests.providers.server import API_KEY, Provider, accept, reply
from tests.support.mail import message


def ports(provider):
    return [request.port for request in provider.requests]


def test_backends_share_a_kept_connection(provider, make_backend):
    for _ in range(3):
        make_backend().send_messages([message()])
    assert len(set(ports(provider))) == 1


def test_an_idle_connection_is_not_trusted(provider, make_emailit, monkeypatch):
    monkeypatch.setattr(exchange, "IDLE_LIMIT", 0)
    make_emailit().send_messages([message(), message()])
    assert len(set(ports(provider))) == 2


def test_threads_keep_their_own_credentials(provider, make_emailit):
    def send(number):
        return make_emailit(api_key=f"key{number}").send_messages([message(f"key{number}")])

    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(send, range(60))) == len(provider.requests) == 60
    for request in provider.requests:
        assert request.headers["Authorization"] == f"Bearer {request.json['subject']}"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connection_alone(provider, make_emailit):
    backend = make_emailit()
    backend.send_messages([message()])
    if not (child := os.fork()):
        try:
            backend.send_messages([message()])
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    backend.send_messages([message()])
    before, in_child, after = ports(provider)
    assert before == after != in_child


def test_netrc_does_not_replace_the_key(provider, make_backend, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login ann password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    make_backend().send_messages([message()])
    assert provider.requests[0].headers["Authorization"] == f"Bearer {API_KEY}"


def test_cookies_are_not_kept(provider, make_emailit):
    provider.answer(reply(201, {"id": "em_1"}, Set_Cookie="account=1"))
    make_emailit().send_messages([message(), message()])
    assert "Cookie" not in provider.requests[1].headers


def test_redirects_are_not_followed(provider, make_backend):
    provider.answer(reply(307, Location=f"{provider.url}/elsewhere"))
    with pytest.raises(DeliveryFailed, match="HTTP 307"):
        make_backend().send_messages([message()])
    assert len(provider.requests) == 1


def test_certificates_are_checked(make_emailit, waits, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with Provider(tls) as secure:
        backend = make_emailit(base_url=secure.url)
        with pytest.raises(DeliveryFailed, match="certificate verify failed"):
            backend.send_messages([message()])
        assert waits == []
        authority.cert_pem.write_to_path(tmp_path / "authority.pem")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "authority.pem"))
        assert backend.send_messages([message(), message()]) == 2
        assert len(set(ports(secure))) == 1


def test_a_handshake_that_never_ends_leaves_no_doubt(make_emailit):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"https://127.0.0.1:{mute.getsockname()[1]}"
        with pytest.raises(DeliveryFailed):
            make_emailit(base_url=url, timeout=0.2, retry=False).send_messages([message()])


def test_nothing_is_sent_once_a_slow_look_up_has_been_given_up(provider, make_emailit, monkeypatch):
    given_up, look_up, threads = threading.Event(), socket.getaddrinfo, []

    def slow(*args):
        threads.append(threading.current_thread())
        given_up.wait(10)
        return look_up(*args)

    monkeypatch.setattr(socket, "getaddrinfo", slow)
    with pytest.raises(DeliveryFailed, match="no complete reply"):
        make_emailit(timeout=0.3, retry=False).send_messages([message("Late")])
    given_up.set()
    threads[0].join()
    make_emailit().send_messages([message("Next")])
    assert [request.json["subject"] for request in provider.requests] == ["Next"]


def test_a_connection_that_the_service_closed_leaves_no_doubt(provider, make_emailit):
    closed = threading.Event()

    def accept_and_close(handler):
        accept(handler)
        handler.connection.shutdown(socket.SHUT_RDWR)
        closed.set()

    provider.answer(accept_and_close)
    backend = make_emailit(retry=False)
    backend.send_messages([message()])
    closed.wait(10)
    assert backend.send_messages([message()]) == 1


@pytest.mark.parametrize("ending", ["/mail", "/mail/", "/mail/v2", "/mail/v2/ \n"])
def test_options_as_people_paste_them(provider, make_emailit, ending):
    backend = make_emailit(base_url=provider.url + ending, api_key=f" {API_KEY}\n")
    backend.send_messages([message()])
    (request,) = provider.requests
    assert request.path == "/mail/v2/emails"
    assert request.headers["Authorization"] == f"Bearer {API_KEY}"


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": None},
        {"api_key": ""},
        {"api_key": f"Bearer {API_KEY}"},
        {"base_url": ""},
        {"base_url": "127.0.0.1:8000"},
        {"base_url": "http://127.0.0.1:port"},
        {"base_url": f"http://ann:{API_KEY}@127.0.0.1"},
        {"baseurl": "http://127.0.0.1"},
        {"timeout": "15"},
        {"retry": 3},
    ],
)
def test_a_wrong_option_is_named(make_backend, options):
    with pytest.raises(ConfigurationError, match=next(iter(options))) as caught:
        make_backend(**options)
    assert API_KEY not in str(caught.value)
