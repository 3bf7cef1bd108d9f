"""What a send costs on PostgreSQL with none of our decisions: a bound for any rewrite of them."""

import socket

from django.db import connection

from benchmarks.harness.measure import timed
from benchmarks.harness.messages import receipt
from django_idemmail.message.capture import capture
from django_idemmail.message.render import render
from django_idemmail.models import Email, IdempotencyKey


def recorded_sends(contestant, *, sink, count):
    """Seconds for each email, to repeat its four statements, build its MIME and speak SMTP."""
    messages = [receipt() for _ in range(count)]
    statements = _record(contestant, sink, messages)
    fours = [statements[start : start + 4] for start in range(0, len(statements), 4)]
    sends = list(zip(map(capture, messages), fours, strict=True))
    address = sink.options["host"], sink.options["port"]
    with socket.create_connection(address) as server, sink.expecting(count):
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.recv(1000)
        return timed(lambda: [_repeat(server, content, *four) for content, four in sends]) / count


def _record(contestant, sink, messages):
    statements = []

    def note(execute, sql, params, *rest):
        statements.append((sql, params))
        return execute(sql, params, *rest)

    with contestant.sending_to(sink.options), connection.execute_wrapper(note):
        for message in messages:
            message.send()
    ids = [message.idemmail_status.id for message in messages]
    IdempotencyKey.objects.filter(email__in=ids).delete()
    Email.objects.filter(pk__in=ids).delete()
    return statements


def _repeat(server, content, look, claim, point_of_no_return, result):
    _execute(look)
    server.sendall(f"MAIL FROM:<>\r\nRCPT TO:<{content.to[0]}>\r\nDATA\r\n".encode())
    _execute(claim)
    mime = render(content)
    server.recv(1000)
    server.sendall(mime)
    _execute(point_of_no_return)
    server.sendall(b".\r\n")
    server.recv(1000)
    _execute(result)


def _execute(statement):
    with connection.cursor() as cursor:
        cursor.execute(*statement)
        if cursor.rowcount != 1:
            raise AssertionError(f"This statement found no row: {statement[0]}")
