"""A send from an event loop's thread is what it would be from any other."""

import asyncio
import threading

import pytest
from django.utils import translation

from tests.host.support import history
from tests.support.mail import send

pytestmark = pytest.mark.django_db(transaction=True)


def test_lazy_text_is_in_the_active_language(smtp):
    async def view():
        with translation.override("de"):
            send(translation.gettext_lazy("Password reset"))

    asyncio.run(view())
    assert smtp.subjects == ["Passwort zurücksetzen"]


@pytest.mark.host
def test_a_loop_that_outlives_the_main_thread(site, smtp):
    def scenario():
        async def late():
            threading.main_thread().join()
            send()

        threading.Thread(target=asyncio.run, args=[late()]).start()

    site.run(scenario)
    assert (smtp.subjects, history()) == (["Receipt"], {"sent": 1})
