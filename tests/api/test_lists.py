"""Each parameter of a list takes effect or is refused."""

from datetime import UTC, datetime

import pytest

from django_idemmail.api import statuses
from django_idemmail.models import Email, Status
from tests.api.support import LATER, Api, created
from tests.support.factories import EmailFactory


def listed(api, path, field="subject"):
    response = api.get(path)
    assert response.status_code == 200, response.content
    return [one[field] for one in response.json()["data"]]


@pytest.fixture
def three(api):
    """One, Two and Drei Grüße, sent at noon on 1, 2 and 3 March 2026."""
    api.send(subject="One", cc=["Cy+news@example.com", "di@bücher.example"])
    api.send(subject="Two", scheduled_at=LATER, **{"from": "Billing <billing@example.org>"})
    api.send(subject="Drei Grüße", to="bob@example.net")
    for day, email in enumerate(Email.objects.order_by("created_at"), 1):
        noon = datetime(2026, 3, day, 12, tzinfo=UTC)
        Email.objects.filter(pk=email.pk).update(created_at=noon)


def test_a_list_has_pages(api, three):
    first = api.get("/v2/emails?per_page=2&rcpt_to=example").json()
    second = api.get(first["next_page_url"]).json()
    assert [one["subject"][0] for one in first["data"] + second["data"]] == ["D", "T", "O"]
    assert (first["previous_page_url"], second["next_page_url"]) == (None, None)
    assert api.get(second["previous_page_url"]).json() == first


# The initials of the subjects that each query lists.
FILTERED = {
    "rcpt_to=nobody@example.com": "",
    "rcpt_to=ANN@": "TO",
    "rcpt_to=cy+news@example.com": "O",
    "rcpt_to=Bob <bob@example.net>": "D",
    "rcpt_to=di@b%C3%BCcher.example": "O",
    "mail_from=billing@": "T",
    "subject=GR%C3%9C": "D",
    "subject=%25": "",
    "subject=": "DTO",
    "date_from=2026-03-02": "DT",
    "date_to=2026-03-02": "TO",
    "date_from=2026-03-02&date_to=2026-03-02": "T",
    "date_to=2026-03-02T13:59:59+02:00": "O",
    "date_to=2026-03-01T13:00:00-23:00": "TO",
    "date_to=2026-03-02T12:00:00": "TO",
    "status=delivered&order=asc": "OD",
    "type=inbound": "",
    "type=outbound": "DTO",
    "search=CY": "O",
    "search=one": "O",
    "search=billing": "T",
    "status.exact=scheduled": "T",
    "status.not_exact=scheduled": "DO",
    "status.not_exact=bounced": "DTO",
    "to.exact=bob@example.net": "D",
    "to.exact=CY+news@example.com": "O",
    "to.exact=a,b@": "",
    "to.exact=ann@example.com": "TO",
    "to.not_exact=di@b%C3%BCcher.example": "DT",
    "to.exact=bob@example.net&subject.exact=one&match=or": "DO",
    "to.not_contains=cy": "DT",
    "to.ends_with=.net": "D",
    "to.starts_with=nn": "",
    "from.exact=billing@example.org": "T",
    "from.exact=illing@example.org": "",
    "from.starts_with=billing@": "T",
    "from.ends_with=.com": "DO",
    "subject.exact=drei%20gr%C3%9C%C3%9Fe": "D",
    "subject.contains=o&subject.contains=n": "O",
    "subject.empty=": "",
    "scheduled_at.not_empty=true": "T",
    "created_at.exact=2026-03-02": "T",
    "created_at.before=2026-03-02": "O",
    "created_at.after=2026-03-02": "DT",
    "created_at.gt=2026-03-02": "D",
    "updated_at.lt=2026-04-01": "T",
    "status.exact=scheduled&to.contains=bob": "",
    "status.exact=scheduled&to.contains=bob&match=or": "DT",
    "status.exact=scheduled&to.contains=bob&match=or&subject=two": "T",
    "sort=subject": "TOD",
    "sort=subject&order=asc": "DOT",
    "order=subject": "DOT",
    "order=status&direction=desc": "TDO",
    "direction=asc": "OTD",
}


def test_emails_are_filtered_and_sorted(api, three):
    found = {
        query: "".join(subject[0] for subject in listed(api, f"/v2/emails?{query}"))
        for query in FILTERED
    }
    assert found == FILTERED


def test_emails_are_filtered_by_key_and_domain(api, three):
    other = Api(api.workspace)
    other.send(subject="Four", **{"from": "Shop <shop@bücher.example>"})
    assert listed(api, f"/v2/emails?api_key_id={other.api_key.public_id}") == ["Four"]
    for name, subject in (("example.org", "Two"), ("bücher.example", "Four")):
        domain = created(api.post("/v2/domains", {"name": name}))["id"]
        assert listed(api, f"/v2/emails?sending_domain_id={domain}") == [subject]
    assert Api().get(f"/v2/emails?sending_domain_id={domain}").status_code == 400


def test_a_day_is_in_utc_without_time_zone_support(api, override):
    override(USE_TZ=False, TIME_ZONE="Pacific/Auckland")
    EmailFactory(workspace=api.workspace, subject="One", created_at=datetime(2026, 3, 2, 9))
    assert listed(api, "/v2/emails?created_at.exact=2026-03-01") == ["One"]


def test_every_documented_status_gives_a_list(api, three):
    for status in ("bounced", "complained", "rejected", "suppressed", "loaded", "clicked"):
        assert listed(api, f"/v2/emails?status={status}") == []
    for status in ("delivered", "held", "bounced", "complained"):
        assert api.get(f"/v1/history?status={status}").json()["items"] == []


def test_an_email_is_listed_under_the_status_that_it_shows(api):
    for status in Status.values:
        for attempts in range(3):
            EmailFactory(workspace=api.workspace, status=status, attempts=attempts)
    for path, rows, table in (
        ("/v2/emails", "data", statuses.EMAILIT),
        ("/v1/history", "items", statuses.FRONTMAIL),
    ):
        pairs = [
            (name, one["status"])
            for name in table
            for one in api.get(f"{path}?status={name}&limit=100").json()[rows]
        ]
        assert len(pairs) == Email.objects.count()
        assert all(asked == shown for asked, shown in pairs)


def test_resources_are_filtered_and_sorted(api):
    api.add_template(name="Welcome", alias="welcome")
    audience = created(api.post("/v2/audiences", {"name": "Readers"}))["id"]
    api.post("/v2/contacts", {"email": "ann@example.com", "audiences": [audience]})
    api.post("/v2/contacts", {"email": "bob@example.com", "last_name": "Lee", "unsubscribed": True})
    api.post("/v2/api-keys", {"name": "cron", "scope": "sending"})
    api.post("/v2/domains", {"name": "example.com"})
    for query, field, expected in [
        ("templates?filter[name]=elc", "alias", ["welcome"]),
        ("templates?filter[alias]=welc", "alias", []),
        ("templates?filter[editor]=html&sort=name&order=asc&per_page=1", "alias", ["parcel"]),
        ("contacts?unsubscribed=False", "email", ["ann@example.com"]),
        (f"contacts?audience_id={audience}", "email", ["ann@example.com"]),
        (f"contacts?audience_id.not_exact={audience}", "email", ["bob@example.com"]),
        ("contacts?email.exact=BOB@example.com", "email", ["bob@example.com"]),
        ("contacts?search=lee", "email", ["bob@example.com"]),
        ("api-keys?scope.exact=sending&last_used_at.empty", "name", ["cron"]),
        ("domains?name.ends_with=.org", "name", []),
        ("audiences?name.starts_with=read", "name", ["Readers"]),
    ]:
        assert listed(api, f"/v2/{query}", field) == expected, query


def test_a_list_refuses_what_it_cannot_do(api):
    for path in [
        *(f"/v2/{noun}?colour=red" for noun in ("emails", "templates", "domains", "contacts")),
        *("/v2/emails?limit=101", "/v2/emails?page=0", "/v2/emails?per_page=1&limit=2"),
        *("/v2/emails?status=lost", "/v2/emails?status=held&status=failed"),
        *("/v2/emails?tag.exact=a", "/v2/emails?to.gt=a", "/v2/emails?to.exact="),
        *("/v2/emails?subject.empty=false", "/v2/emails?subject=%00", "/v2/emails?match=any"),
        *("/v2/emails?date_from=yesterday", "/v2/emails?date_to=9999-12-31"),
        *("/v2/emails?sort=spam_score", "/v2/emails?order=up", "/v2/contacts?sort=audience_id"),
        *("/v2/emails?api_key_id=7", "/v2/emails?filter[name]=a", "/v2/domains?status=held"),
        *("/v1/history?recipient=a", "/v1/history?status=lost", "/v1/history?q=a&q=b"),
    ]:
        response = api.get(path)
        assert response.status_code == 400, path
        assert path.partition("?")[2].partition("=")[0] + ":" in response.content.decode()
    assert api.get("/v2/emails?" + "&to.contains=a" * 21).status_code == 400
