import pytest

from django_idemmail.models import Template
from tests.admin.support import Form, said, soup, text_of, url, words
from tests.support.factories import WorkspaceFactory

pytestmark = pytest.mark.django_db


@pytest.fixture
def template():
    parts = {"to": "{{name}} <{{email}}>", "subject": 'Hi {{name|"you"}}', "html": "<p>{{name}}"}
    return Template.objects.create(workspace=WorkspaceFactory(), name="A", alias="a", **parts)


def test_the_saved_template_is_previewed_and_its_gaps_are_explained(admin_client, template):
    response = admin_client.get(url("template_preview", template.pk))
    assert response["Content-Security-Policy"].startswith("sandbox;")
    text = text_of(soup(response))
    assert "From Empty, so a request" in text
    assert "To {{name}} <{{email}}> Subject Hi you" in text
    assert "remote images are switched off" in text


def test_an_edit_is_previewed_with_sample_values_and_not_saved(admin_client, template):
    form = Form(admin_client, url("template_change", template.pk))
    assert {"sample-name", "sample-email"} <= set(form.values)
    form.target = url("template_preview", template.pk)
    samples = {"sample-name": "Ann", "sample-email": "ann@example.com"}
    page = soup(form.save(subject="Bye {{name}}", **samples))
    assert "To Ann <ann@example.com> Subject Bye Ann" in text_of(page)
    page = soup(form.save(html='<a href="/x">{{name}}', **{"sample-name": "<b>"}))
    assert page.iframe["srcdoc"] == '<a href="about:blank" target="_blank" href="/x">&lt;b&gt;'
    assert "line" in words(form.save(**{"sample-name": "a\nb"}))
    assert "{{a b}}" in words(form.save(text="{{a b}}"))
    assert Template.objects.get().parts == template.parts


def test_a_preview_needs_a_permission(staff, template):
    saved, new = url("template_preview", template.pk), url("template_preview")
    assert [staff().get(target).status_code for target in (saved, new)] == [403, 403]
    assert "Hi you" in words(staff("view_template").post(saved))
    assert "Draft" in words(staff("add_template").post(new, {"subject": "Draft"}))


@pytest.mark.parametrize("stray", ["{% if x %}", "{{name}", "{name}}", "{name}", "*|FNAME|*"])
def test_markup_that_would_reach_customers_gets_a_warning(admin_client, template, stray):
    response = Form(admin_client, url("template_change", template.pk)).save(text=f"Hi {stray} !")
    assert f"Text: “{stray}” is not a variable" in dict(said(response))["warning"]
    assert "is not a variable" in words(admin_client.get(url("template_preview", template.pk)))


def test_variables_and_style_sheets_get_none(admin_client, template):
    html = "<style>@media print{a{color:red}}p{width:100%}</style>{{ a.b }}{{c|'d'}}"
    response = Form(admin_client, url("template_change", template.pk)).save(html=html)
    assert [level for level, _ in said(response)] == ["success"]
