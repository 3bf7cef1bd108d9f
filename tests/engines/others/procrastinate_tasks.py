from asgiref.sync import sync_to_async
from procrastinate.contrib.django import app

from tests.engines.others import jobs

flaky = app.task(name="flaky", retry=1)(jobs.flaky)
steady = app.task(name="steady")(jobs.steady)


@app.task(name="flaky_async", retry=1)
async def flaky_async(subject):
    await sync_to_async(jobs.flaky)(subject)
