from django.db import models

from django_idemmail import clock
from django_idemmail.models.fields import new_id, reference


class Part(models.Model):
    """A large body or file. The digest is not unique, so that no writer waits for another."""

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    digest = models.CharField(max_length=64)
    used_at = models.DateTimeField(default=clock.now)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["digest"], name="idemmail_part_digest")]

    def __str__(self) -> str:
        return self.digest


class PartPiece(models.Model):
    """As much of a part as safely fits one statement."""

    part = reference("Part", related_name="+")
    position = models.PositiveIntegerField()
    data = models.BinaryField()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["part"], name="idemmail_piece_part")]

    def __str__(self) -> str:
        return f"{self.part_id} #{self.position}"


class PartUse(models.Model):
    # The id of an email, or the digest of a key whose response is large.
    owner = models.UUIDField()
    position = models.PositiveIntegerField()
    part = reference("Part", related_name="+")

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["owner"], name="idemmail_use_owner"),
            models.Index(fields=["part"], name="idemmail_use_part"),
        ]

    def __str__(self) -> str:
        return f"{self.owner} #{self.position}"
