import factory

from django_idemmail import clock
from django_idemmail.models import Email, IdempotencyKey, KeyKind, Status, Workspace


class WorkspaceFactory(factory.django.DjangoModelFactory):
    class Meta:
        model = Workspace

    name = factory.Sequence("workspace-{}".format)


class EmailFactory(factory.django.DjangoModelFactory):
    class Meta:
        model = Email

    status = Status.SENT
    subject = factory.Sequence("Receipt {}".format)
    from_email = "shop@example.com"
    recipient = factory.Sequence("customer{}@example.com".format)
    addresses = factory.LazyAttribute(lambda email: {"to": [email.recipient]})
    created_at = factory.LazyFunction(clock.now)
    due_at = factory.LazyAttribute(
        lambda email: (
            clock.after(60) if email.status in ("queued", "scheduled", "sending") else None
        )
    )
    queued_at = factory.LazyAttribute(
        lambda email: email.created_at if email.status in ("queued", "scheduled", "held") else None
    )
    finished_at = factory.LazyAttribute(
        lambda email: email.created_at if email.status in ("sent", "failed", "unknown") else None
    )


class KeyFactory(factory.django.DjangoModelFactory):
    class Meta:
        model = IdempotencyKey

    id = factory.Faker("uuid4", cast_to=None)
    token = factory.Faker("uuid4", cast_to=None)
    kind = KeyKind.EXPLICIT
    label = factory.Sequence("order-{}".format)
    email = factory.SubFactory(EmailFactory)
    expires_at = factory.LazyFunction(lambda: clock.after(clock.DAY))
