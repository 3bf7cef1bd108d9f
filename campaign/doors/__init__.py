"""The ways in which an application hands over mail."""

from functools import partial

from campaign.doors import backend, celery, http

_PLAIN = (backend.Direct, backend.Batch, backend.Transaction, backend.Worker)
_PROTOCOLS = (http.Emailit, http.Frontmail, http.FrontmailBatch)


def open_door(name, site):
    doors = {door.name: door for door in (*_PLAIN, *_PROTOCOLS)}
    doors[celery.Celery.name] = partial(celery.Celery, site.redis.url)
    return doors[name]()
