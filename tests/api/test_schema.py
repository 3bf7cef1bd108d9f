import schemathesis
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.validation import validate_schema
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from django_idemmail.api import openapi
from tests.api.support import LATER, RECEIPT, Api, created, parcel

CHECKS = [
    schemathesis.checks.not_a_server_error,
    content_type_conformance,
    response_schema_conformance,
]
# Random bodies alone would hardly ever get past validation.
VALID = {
    "/v2/emails": RECEIPT,
    "/v2/emails/{id}": {"scheduled_at": LATER},
    "/v2/emails/{id}/forward": {"to": "bob@example.com"},
    "/v2/domains": {"name": "example.net"},
    "/v2/contacts": {"email": "bob@example.com"},
    "/v1/send": parcel(),
    "/v1/send-batch": {"messages": [parcel(), {}]},
}


def test_the_schema_is_valid_and_stays_out_of_the_projects_own(api):
    served = api.get("/v2/openapi.json").json()
    validate_schema(served)
    assert served["servers"] == [{"url": "/"}]
    assert SchemaGenerator().get_schema(public=True)["paths"] == {}


def test_generated_requests_get_a_documented_answer(transactional_db, live_server, configure):
    configure(DELIVERY="worker")
    for result in schemathesis.openapi.from_dict(openapi.schema("/")).get_all_operations():
        assert 401 not in statuses_of(result.ok(), live_server.url)


def statuses_of(operation, url):
    live = Api()
    live.add_template()
    live.limit(hourly_forward_limit=None)
    noun = operation.path.split("/")[2]
    bodies = {"domains": {"name": "example.com"}, "contacts": {"email": "ann@example.com"}}
    if noun in ("templates", "api-keys", "audiences", *bodies):
        known = created(live.post(f"/v2/{noun}", bodies.get(noun, {"name": "Known"})))["id"]
    else:
        file = {"filename": "a.pdf", "content": "aGk="}
        known = created(live.send(scheduled_at=LATER, attachments=[file]))["id"]
    cases = st.one_of(
        operation.as_strategy(generation_mode=mode, headers=live.headers)
        for mode in _modes(operation)
    )
    answered = []

    @settings(max_examples=15 if operation.body else 5, suppress_health_check=list(HealthCheck))
    @given(cases, st.booleans())
    def ask(case, wild):
        if not wild and "{id}" in operation.path:
            case.path_parameters = {"id": known}
        if not wild and isinstance(case.body, dict):
            case.body = case.body | VALID.get(operation.path, {})
        response = case.call(base_url=url, headers=live.headers)
        case.validate_response(response, checks=CHECKS)
        answered.append(response.status_code)

    ask()
    return answered


def _modes(operation):
    modes = schemathesis.GenerationMode
    return [modes.POSITIVE, modes.NEGATIVE] if operation.body else [modes.POSITIVE]
