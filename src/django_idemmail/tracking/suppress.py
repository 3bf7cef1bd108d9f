"""The suppression list, from Python."""

from django_idemmail.database import Database
from django_idemmail.models import Suppression, Workspace
from django_idemmail.models.fields import storable
from django_idemmail.models.suppression import ALL_MAIL, listed_form, scope_of
from django_idemmail.tracking.recording import workspace_id_of


def suppress(address: str, reason: str = "", *, workspace: Workspace | str | None = None) -> bool:
    """Send the address no more mail, or none of one workspace's. False if that was so already."""
    db, listed = Database(), listed_form(address)
    workspace_id = None if workspace is None else workspace_id_of(workspace)
    entry, created = db.rows(Suppression).get_or_create(
        address=listed,
        scope=scope_of(workspace_id) or ALL_MAIL,
        defaults={"workspace_id": workspace_id, "reason": storable(reason)},
    )
    if temporary := entry.keep_until is not None:
        entry.keep_until, entry.reason = None, storable(reason) or entry.reason
        entry.save()
    return created or temporary


def unsuppress(address: str, *, workspace: Workspace | str | None = None) -> bool:
    """Remove all the address's entries, or one workspace's. False if there was none."""
    entries = Database().rows(Suppression).filter(address=listed_form(address))
    if workspace is not None:
        entries = entries.filter(workspace=workspace_id_of(workspace))
    return bool(entries.delete()[0])
