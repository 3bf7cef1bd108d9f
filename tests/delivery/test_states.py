import re
from pathlib import Path

import pytest
from django.db import IntegrityError

import django_idemmail
from django_idemmail import clock
from django_idemmail.database import Database
from django_idemmail.delivery.states import State, in_states
from django_idemmail.delivery.transitions import Transition, move
from django_idemmail.models import Email
from tests.support.factories import EmailFactory
from tests.support.processes import ROOT


def email_in(state):
    values = {name: None if null else clock.now() for name, null in state.is_null.items()}
    if values.get("unclaimed_keys"):
        values["unclaimed_keys"] = [["0" * 32, "content"]]
    return EmailFactory(status=state.status, **values)


def test_an_email_is_in_one_state():
    emails = {state: email_in(state) for state in State}
    for state, email in emails.items():
        assert (State.of(email), Email.objects.get(in_states(state))) == (state, email)


@pytest.mark.parametrize("state", State)
def test_a_move_takes_only_an_email_in_one_of_its_sources(state):
    moved = move(Database(), email_in(state), Transition.CANCEL)
    assert moved == (state in Transition.CANCEL.sources)


@pytest.mark.parametrize(
    "columns",
    [
        {"status": "lost"},
        {"status": "queued", "due_at": None},
        {"status": "failed", "doubted_at": clock.now()},
        {"status": "sending", "unclaimed_keys": []},
    ],
)
def test_the_database_refuses_a_row_that_is_in_no_state(columns):
    with pytest.raises(IntegrityError):
        EmailFactory(**columns)


def test_only_the_table_of_transitions_writes_a_status():
    write = re.compile(r"update\([^)]*\bstatus=|SET status")
    package = Path(django_idemmail.__file__).parent
    assert [p.name for p in package.rglob("*.py") if write.search(p.read_text())] == [
        "transitions.py"
    ]


def test_the_docs_show_every_state():
    page = (ROOT / "docs/architecture.md").read_text()
    assert [state for state in State if f"`{state.name}`" not in page] == []
