"""A project's tests, for `manage.py test`. They know nothing of `idempotent_outbox`."""

from django.core import mail
from django.test import TestCase, TransactionTestCase

from tests.api.support import Api


class PostsAnEmail:
    def test_it_is_in_the_outbox(self):
        assert Api().send().status_code == 201
        assert [sent.subject for sent in mail.outbox] == ["Receipt"]


class InATransaction(PostsAnEmail, TestCase):
    pass


class WithCommits(PostsAnEmail, TransactionTestCase):
    pass
