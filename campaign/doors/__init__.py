"""The ways in which an application hands over mail."""

from campaign.doors import backend, celery, http


def open_doors(site):
    doors = [backend.Direct(), backend.Batch(), backend.Transaction()]
    if site.plan.plain_django:
        return doors
    secret = http.create_account()
    return [
        *doors,
        backend.Worker(),
        celery.Celery(site.redis.url),
        http.Emailit(secret),
        http.Frontmail(secret),
        http.FrontmailBatch(secret),
    ]
