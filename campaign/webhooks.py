"""The site's web process for delivery events. It is killed again and again, and started anew."""

import os
from functools import partial
from wsgiref.simple_server import make_server

from django.core.wsgi import get_wsgi_application

from campaign.doors.http import QuietHandler
from campaign.faults.strikes import Blow, Strike
from campaign.processes import Children

_MOST_STEPS = 1000


def listen():
    server = make_server("127.0.0.1", 0, get_wsgi_application(), handler_class=QuietHandler)
    server.socket.listen(64)
    server.timeout = 0.1
    return server


def serve(server, journal, random):
    supervisor = os.getpid()

    def answer_requests():
        while os.getppid() == supervisor:
            server.handle_request()

    while True:
        strike = Strike(Blow.KILL, random.randrange(_MOST_STEPS))
        os.waitpid(Children().fork(partial(strike.during, answer_requests, journal, 0)), 0)
