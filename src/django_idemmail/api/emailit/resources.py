"""Templates, domains, API keys, audiences and contacts. Their rules are the models' own."""

from collections.abc import Sequence
from typing import Any, ClassVar

from django.core.exceptions import ValidationError
from django.db import IntegrityError
from django.db.models import Q, QuerySet, RestrictedError
from django.utils.text import slugify
from rest_framework import serializers
from rest_framework.decorators import action

from django_idemmail import clock
from django_idemmail.api import fields, hashing, wire
from django_idemmail.api.emailit import lists
from django_idemmail.api.emailit.base import EmailitViewSet
from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.api.views import Answer
from django_idemmail.models import ApiKey, Audience, Contact, Domain, Scope, Template
from django_idemmail.models.domain import canonical_domain
from django_idemmail.models.fields import storable

_COLUMNS = {"from": "from_email"}
_NAMES = {"from_email": "from", "sending_domain": "sending_domain_id"}
_MOVING_TIMES = ("updated_at", "last_used_at")


class ResourceViewSet(EmailitViewSet):
    """Creating the same thing twice gives 409 with `existing`; a unique index decides."""

    model: ClassVar[Any]
    object_name: ClassVar[str]
    body_class: ClassVar[type[fields.Body]]
    listing = lists.NAMED
    unique_by = "name"
    constants: ClassVar[dict[str, Any]] = {}
    """Fields of the protocol that have one value here."""

    def create(self, request: Any) -> Answer:
        """Create one, or get 409 with the one that exists."""
        return self._save(self.model(workspace=self.caller.workspace), 201)

    def list(self, request: Any) -> Answer:
        """The workspace's own, newest first."""
        return self.page(self.listing, self.owned(), self.show)

    def retrieve(self, request: Any, id: str) -> Answer:
        """One, by its id or by what makes it unique."""
        return Answer(self.show(self._find(id)))

    def update(self, request: Any, id: str) -> Answer:
        """Change the fields that are given. A null resets an optional one."""
        return self._save(self._find(id), 200)

    def destroy(self, request: Any, id: str) -> Answer:
        """Delete one."""
        row = self._find(id)
        shape = {"object": self.object_name, "id": row.public_id, "name": str(row), "deleted": True}
        try:
            if not row.delete()[0]:
                raise self._not_found(id)
        except RestrictedError:
            raise ApiError(
                Cause.CONFLICT, "Delete the API keys that are tied to it first."
            ) from None
        return Answer(shape)

    def owned(self, model: Any = None) -> QuerySet[Any]:
        return self.db.rows(model or self.model).filter(workspace_id=self.caller.workspace.pk)

    def referred_to(self, model: Any, field: str, ids: Sequence[str]) -> Sequence[Any]:
        pks = {name: wire.uuid_in(name, model.id_prefix) for name in ids}
        found = self.owned(model).in_bulk([pk for pk in pks.values() if pk])
        for name, pk in pks.items():
            if pk not in found:
                problem = f"This workspace has no {model._meta.model_name} {name!r}."
                raise ApiError(Cause.INVALID, f"{field}: {problem}")
        return [*found.values()]

    def values(self, row: Any) -> dict[str, Any]:
        """The fields that a request can set, as a request would."""
        names = [name.removesuffix("_") for name in self.body_class._declared_fields]
        stored = [name for name in names if name not in self.constants]
        return {name: getattr(row, _COLUMNS.get(name, name)) for name in stored}

    def show(self, row: Any) -> dict[str, Any]:
        times = {name: wire.timestamp(getattr(row, name)) for name in ("created_at", "updated_at")}
        identity = {"object": self.object_name, "id": row.public_id}
        return identity | self.values(row) | self.constants | times

    def assign(self, row: Any, data: dict[str, Any]) -> None:
        for name, value in data.items():
            setattr(row, _COLUMNS.get(name, name), value.strip() if name == "name" else value)

    def store(self, row: Any, data: dict[str, Any], **options: Any) -> dict[str, Any]:
        """Save the row, and return what only this answer shows."""
        row.save(**options)
        return {}

    @staticmethod
    def stored_form(name: str, /) -> str:
        """Of `unique_by`, as a path gives it. Raises ValueError if no row could have it."""
        return name

    def _find(self, name: str) -> Any:
        pk = wire.uuid_in(name, self.model.id_prefix)
        try:
            named = Q(pk=pk) if pk else Q(**{self.unique_by: self.stored_form(storable(name))})
        except ValueError:
            raise self._not_found(name) from None
        if row := self.owned().filter(named).first():
            return row
        raise self._not_found(name)

    def _not_found(self, name: str) -> ApiError:
        problem = f"This workspace has no {self.object_name.replace('_', ' ')} {name[:200]!r}."
        return ApiError(Cause.NOT_FOUND, problem, title=f"{self._noun} not found")

    @property
    def _noun(self) -> str:
        return self.object_name.capitalize().replace("Api_", "API ")

    def _save(self, row: Any, status: int) -> Answer:
        current = {} if row._state.adding else self.values(row)
        body = self._without_echoes(self.body(), row) if current else self.body()
        data = fields.validated(self.body_class, current | body)
        defaults = self.values(self.model())
        # Only what is named: a stale copy must not undo what another request has changed.
        data = {name: data.get(name, defaults[name]) for name in defaults if name in body}
        before = dict(vars(row))
        self.assign(row, data)
        try:
            row.full_clean(["workspace"], validate_unique=False, validate_constraints=False)
        except ValidationError as error:
            named = {_NAMES.get(name, name): found for name, found in error.message_dict.items()}
            raise fields.invalid(ValidationError(named)) from None
        options: dict[str, Any] = {"using": self.db.alias, "force_insert": True}
        if current:
            columns = [field.attname for field in self.model._meta.concrete_fields]
            changed = [name for name in columns if getattr(row, name) != before[name]]
            options = {"using": self.db.alias, "update_fields": [*changed, "updated_at"]}

        def write() -> dict[str, Any]:
            with self.db.atomic():
                # The write locks the row, so that it cannot be deleted between here and the save.
                if current and not self.owned().filter(pk=row.pk).update(updated_at=clock.now()):
                    raise self._not_found(row.public_id)
                return self.store(row, data, **options)

        try:
            once = self.db.run(write)
        except IntegrityError:
            raise self._conflict(row) from None
        return Answer(self.show(row) | once, status)

    def _without_echoes(self, body: dict[str, Any], row: Any) -> dict[str, Any]:
        """A client may send back what it read, with the fields that it cannot set."""
        settable, shown = self.values(row), self.show(row)
        fixed = {name: value for name, value in shown.items() if name not in settable}
        fixed |= {name: body.get(name) for name in _MOVING_TIMES if name in fixed}
        for name in body.keys() & fixed.keys() - self.body_class._declared_fields.keys():
            if body[name] != fixed[name]:
                raise ApiError(Cause.INVALID, f"{name}: This field cannot be changed.")
        return {name: value for name, value in body.items() if (name, value) not in fixed.items()}

    def _conflict(self, row: Any) -> ApiError:
        value = getattr(row, self.unique_by)
        existing = self.owned().filter(**{self.unique_by: value}).exclude(pk=row.pk).first()
        if existing is None:
            return ApiError(Cause.CONFLICT, "Another request changed this meanwhile. Try again.")
        return ApiError(
            Cause.CONFLICT,
            f"The {self.unique_by} {value!r} is taken.",
            title=f"{self._noun} already exists",
            existing=self.show(existing),
        )


class NameBody(fields.Body):
    name = fields.Line()


class TemplateBody(NameBody):
    alias = fields.Line(required=False, help_text="Made from the name if left out.")
    from_ = fields.Line(required=False)
    to = fields.AddressesToFill(required=False)
    reply_to = fields.AddressesToFill(required=False)
    subject = fields.Line(required=False)
    html = fields.Prose(required=False)
    text = fields.Prose(required=False)
    editor = fields.OneOf(["html"], required=False)


class TemplateViewSet(ResourceViewSet):
    model, object_name, body_class, unique_by = Template, "template", TemplateBody, "alias"
    listing, constants = lists.TEMPLATES, {"editor": "html"}

    def assign(self, row: Any, data: dict[str, Any]) -> None:
        super().assign(row, data)
        row.alias = row.alias or slugify(row.name, allow_unicode=True)

    @action(["post"], detail=True)
    def publish(self, request: Any, id: str) -> Answer:
        """Changes nothing: a template can be used as soon as it is saved."""
        return self.retrieve(request, id)


class DomainBody(NameBody):
    track_loads = fields.Unsupported(fields.NO_TRACKING)
    track_clicks = fields.Unsupported(fields.NO_TRACKING)


class DomainViewSet(ResourceViewSet):
    model, object_name, body_class = Domain, "domain", DomainBody
    stored_form = staticmethod(canonical_domain)
    constants = {
        "verified_at": None,
        "dns_records": [],
        "track_loads": False,
        "track_clicks": False,
    }

    @action(["post"], detail=True)
    def verify(self, request: Any, id: str) -> Answer:
        """Checks nothing, and says so: DNS is the business of the service that delivers."""
        message = "No DNS records were checked. The domain can be used here without that."
        return Answer(self.show(self._find(id)) | {"message": message})


class ApiKeyBody(NameBody):
    scope = fields.OneOf(Scope.values, required=False)
    sending_domain_id = fields.Line(required=False)


class ApiKeyViewSet(ResourceViewSet):
    model, object_name, body_class = ApiKey, "api_key", ApiKeyBody
    listing = lists.API_KEYS

    def values(self, row: Any) -> dict[str, Any]:
        domain = row.sending_domain_id and Domain(pk=row.sending_domain_id).public_id
        return super().values(row) | {"sending_domain_id": domain}

    def show(self, row: Any) -> dict[str, Any]:
        times = {
            name: wire.timestamp(getattr(row, name)) for name in ("last_used_at", "revoked_at")
        }
        return super().show(row) | times

    def assign(self, row: Any, data: dict[str, Any]) -> None:
        super().assign(row, {name: data[name] for name in data.keys() - {"sending_domain_id"}})
        if name := data.get("sending_domain_id"):
            (row.sending_domain,) = self.referred_to(Domain, "sending_domain_id", [name])
        elif "sending_domain_id" in data:
            row.sending_domain = None

    def store(self, row: Any, data: dict[str, Any], **options: Any) -> dict[str, Any]:
        if self.action == "create":
            return {"key": row.issue(**options)}
        return super().store(row, data, **options)


class AudienceViewSet(ResourceViewSet):
    model, object_name, body_class = Audience, "audience", NameBody

    def show(self, row: Any) -> dict[str, Any]:
        return super().show(row) | {"token": row.pk.hex}


class ContactBody(fields.Body):
    email = fields.Line()
    first_name = fields.Line(required=False)
    last_name = fields.Line(required=False)
    custom_fields = fields.Object(required=False)
    unsubscribed = fields.Flag(required=False)
    audiences = fields.Items(child=fields.Line(), required=False, max_length=100)

    def validate_custom_fields(self, value: dict[str, Any]) -> dict[str, Any]:
        if hashing.is_longer(value, 2**16):
            raise serializers.ValidationError("These may have 64 KB in all.")
        return value


class ContactViewSet(ResourceViewSet):
    model, object_name, body_class, unique_by = Contact, "contact", ContactBody, "email"
    listing = lists.CONTACTS
    stored_form = staticmethod(str.lower)

    def owned(self, model: Any = None) -> QuerySet[Any]:
        rows = super().owned(model)
        return rows if model else rows.prefetch_related("audiences")

    def values(self, row: Any) -> dict[str, Any]:
        audiences = [] if row._state.adding else row.audiences.all()
        return super().values(row) | {"audiences": sorted(one.public_id for one in audiences)}

    def assign(self, row: Any, data: dict[str, Any]) -> None:
        super().assign(row, {name: value for name, value in data.items() if name != "audiences"})
        row.email = row.email.strip()

    def store(self, row: Any, data: dict[str, Any], **options: Any) -> dict[str, Any]:
        row.save(**options)
        if "audiences" in data:
            row.audiences.set(self.referred_to(Audience, "audiences", data["audiences"]))
        return {}
