"""Templates, domains, API keys, audiences and contacts. Their rules are the models' own."""

from typing import Any, ClassVar

from django.core.exceptions import ValidationError
from django.db import IntegrityError
from django.db.models import Q, QuerySet, RestrictedError
from django.utils.text import slugify
from rest_framework import serializers
from rest_framework.decorators import action

from django_idemmail.api import fields, wire
from django_idemmail.api.emailit.base import EmailitViewSet
from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.api.views import Answer
from django_idemmail.models import ApiKey, Audience, Contact, Domain, Scope, Template
from django_idemmail.models.fields import storable

_COLUMNS = {"from": "from_email"}
_NAMES = {"from_email": "from", "sending_domain": "sending_domain_id"}


class ResourceViewSet(EmailitViewSet):
    """Creating the same thing twice gives 409 with `existing`; a unique index decides."""

    model: ClassVar[Any]
    object_name: ClassVar[str]
    body_class: ClassVar[type[fields.Body]]
    unique_by = "name"

    def create(self, request: Any) -> Answer:
        """Create one, or get 409 with the one that exists."""
        return self._save(self.model(workspace=self.api_key.workspace), 201)

    def list(self, request: Any) -> Answer:
        """The workspace's own, newest first."""
        query, rows = self.query(), self.owned()
        if text := query.get("search"):
            rows = rows.filter(**{f"{self.unique_by}__icontains": storable(text)})
        return self.page(rows, query, self.show)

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
            row.delete()
        except RestrictedError:
            raise ApiError(
                Cause.CONFLICT, "Delete the API keys that are tied to it first."
            ) from None
        return Answer(shape)

    def owned(self, model: Any = None) -> QuerySet[Any]:
        return self.db.rows(model or self.model).filter(workspace_id=self.api_key.workspace_id)

    def values(self, row: Any) -> dict[str, Any]:
        """The fields that a request can set, as a request would."""
        names = [name.removesuffix("_") for name in self.body_class._declared_fields]
        return {name: getattr(row, _COLUMNS.get(name, name)) for name in names}

    def show(self, row: Any) -> dict[str, Any]:
        times = {name: wire.timestamp(getattr(row, name)) for name in ("created_at", "updated_at")}
        return {"object": self.object_name, "id": row.public_id, **self.values(row), **times}

    def assign(self, row: Any, data: dict[str, Any]) -> None:
        for name, value in data.items():
            setattr(row, _COLUMNS.get(name, name), value.strip() if name == "name" else value)

    def store(self, row: Any, data: dict[str, Any], **options: Any) -> dict[str, Any]:
        """Save the row, and return what only this answer shows."""
        row.save(**options)
        return {}

    def _find(self, name: str) -> Any:
        pk = wire.uuid_in(name, self.model.id_prefix)
        natural = name.lower() if self.model in (Contact, Domain) else name
        named = Q(pk=pk) if pk else Q(**{self.unique_by: storable(natural)})
        if row := self.owned().filter(named).first():
            return row
        problem = f"This workspace has no {self.object_name.replace('_', ' ')} {name[:200]!r}."
        raise ApiError(Cause.NOT_FOUND, problem, title=f"{self._noun} not found")

    @property
    def _noun(self) -> str:
        return self.object_name.capitalize().replace("Api_", "API ")

    def _save(self, row: Any, status: int) -> Answer:
        body = self.body()
        current = {} if row._state.adding else self.values(row)
        defaults = self.values(self.model())
        data = fields.validated(self.body_class, current | body)
        reset = {name: defaults[name] for name in current if name not in data}
        before = dict(vars(row))
        self.assign(row, reset | data)
        try:
            row.full_clean(["workspace"], validate_unique=False, validate_constraints=False)
        except ValidationError as error:
            named = {_NAMES.get(name, name): found for name, found in error.message_dict.items()}
            raise fields.invalid(ValidationError(named)) from None
        options: dict[str, Any] = {"using": self.db.alias, "force_insert": True}
        if current:  # Only what changed: a stale copy must not undo, say, a revocation.
            columns = [field.attname for field in self.model._meta.concrete_fields]
            changed = [name for name in columns if getattr(row, name) != before[name]]
            options = {"using": self.db.alias, "update_fields": [*changed, "updated_at"]}

        def write() -> dict[str, Any]:
            with self.db.atomic():
                return self.store(row, reset | data, **options)

        try:
            once = self.db.guarded(write)
        except IntegrityError:
            raise self._conflict(row) from None
        return Answer(self.show(row) | once, status)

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
    to = fields.Line(required=False, max_length=2000)
    subject = fields.Line(required=False)
    html = fields.Text(required=False, max_length=2**20)
    text = fields.Text(required=False, max_length=2**20)


class TemplateViewSet(ResourceViewSet):
    model, object_name, body_class, unique_by = Template, "template", TemplateBody, "alias"

    def assign(self, row: Any, data: dict[str, Any]) -> None:
        super().assign(row, data)
        row.alias = row.alias or slugify(row.name, allow_unicode=True)

    @action(["post"], detail=True)
    def publish(self, request: Any, id: str) -> Answer:
        """Changes nothing: a template can be used as soon as it is saved."""
        return self.retrieve(request, id)


class DomainViewSet(ResourceViewSet):
    model, object_name, body_class = Domain, "domain", NameBody

    def show(self, row: Any) -> dict[str, Any]:
        shape = super().show(row)
        unchecked = {"verified_at": shape["created_at"], "dns_records": []}
        return shape | unchecked | {"track_loads": False, "track_clicks": False}

    @action(["post"], detail=True)
    def verify(self, request: Any, id: str) -> Answer:
        """Changes nothing: DNS is the business of the service that delivers."""
        return self.retrieve(request, id)


class ApiKeyBody(NameBody):
    scope = serializers.ChoiceField(Scope.values, required=False)
    sending_domain_id = fields.Line(required=False)


class ApiKeyViewSet(ResourceViewSet):
    model, object_name, body_class = ApiKey, "api_key", ApiKeyBody

    def values(self, row: Any) -> dict[str, Any]:
        domain = row.sending_domain_id and Domain(pk=row.sending_domain_id).public_id
        return super().values(row) | {"sending_domain_id": domain}

    def show(self, row: Any) -> dict[str, Any]:
        times = {
            name: wire.timestamp(getattr(row, name)) for name in ("last_used_at", "revoked_at")
        }
        return super().show(row) | times

    def assign(self, row: Any, data: dict[str, Any]) -> None:
        domain = None
        if name := data.get("sending_domain_id"):
            domain = self.owned(Domain).filter(pk=wire.uuid_in(name, Domain.id_prefix)).first()
            if domain is None:
                problem = f"sending_domain_id: This workspace has no domain {name!r}."
                raise ApiError(Cause.INVALID, problem)
        super().assign(row, data | {"sending_domain_id": domain and domain.pk})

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
    unsubscribed = serializers.BooleanField(required=False)
    audiences = fields.Items(
        child=fields.Line(), required=False, max_length=100, help_text="Unknown ids are skipped."
    )

    def validate_custom_fields(self, value: dict[str, Any]) -> dict[str, Any]:
        if len(wire.dumps(value)) > 2**16:
            raise serializers.ValidationError("These may have 64 KB in all.")
        return value


class ContactViewSet(ResourceViewSet):
    model, object_name, body_class, unique_by = Contact, "contact", ContactBody, "email"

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
        ids = [wire.uuid_in(name, Audience.id_prefix) for name in data.get("audiences", ())]
        row.audiences.set(self.owned(Audience).filter(pk__in=ids))
        return {}
