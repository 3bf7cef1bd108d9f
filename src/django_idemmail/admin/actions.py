"""Actions on one row or a selection: confirmed, permitted, logged, and done once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.conf import settings
from django.contrib import admin, messages
from django.core.exceptions import BadRequest, PermissionDenied
from django.db import transaction
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_idemmail.admin.base import BaseAdmin
from django_idemmail.admin.outcomes import Outcome, send_now
from django_idemmail.database import Database
from django_idemmail.exceptions import IdempotencyError

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

MOST_AT_ONCE = 1000
_LISTED = 20


@dataclass(frozen=True)
class Action:
    name: str
    """Its URL. The admin's `has_<name>_permission()` guards it."""
    label: "StrOrPromise"
    applies: Callable[[], Q]
    perform: Callable[[Any, str], bool]
    """Takes the row and who acts. False if it was too late."""
    consequence: "StrOrPromise"
    requirement: "StrOrPromise"
    done: "StrOrPromise"
    sends: bool = False
    """It only queues the mail, so `done` is not yet its outcome."""

    def for_selection(self) -> Callable[..., HttpResponse]:
        def ask(model_admin: Any, request: HttpRequest, rows: QuerySet[Any]) -> HttpResponse:
            return model_admin.ask(request, self, rows)

        ask.__name__ = self.name
        return admin.action(ask, permissions=[self.name], description=self.label)


def outside_transactions(view: Callable[..., Any]) -> Callable[..., Any]:
    """Each row commits alone, and before it is sent, even under ATOMIC_REQUESTS."""
    view = partial(view)  # A method takes no attributes.
    for alias in settings.DATABASES:
        view = transaction.non_atomic_requests(using=alias)(view)
    return view


class ActionsAdmin(BaseAdmin):
    decisions: Sequence[Action] = ()
    version_field = "created_at"
    """A time that differs whenever an action has come to apply anew."""
    gone: "StrOrPromise" = gettext_lazy("It no longer exists.")

    def get_urls(self) -> list[URLPattern]:
        urls = []
        for action in self.decisions:
            view = self._view_for(action)
            urls.append(self.route(f"{action.name}/", view, action.name))
            urls.append(self.route(f"<uuid:pk>/{action.name}/", view, action.name))
        return urls + super().get_urls()

    def _view_for(self, action: Action) -> Callable[..., HttpResponse]:
        def view(request: HttpRequest, pk: UUID | None = None) -> HttpResponse:
            if not (self.has_view_permission(request) and self._may(request, action)):
                raise PermissionDenied
            if request.method == "POST":
                return self._act(request, action, pk)
            return self.ask(request, action, self.get_queryset(request).filter(pk=pk), pk)

        return outside_transactions(view)

    def _may(self, request: HttpRequest, action: Action, row: Any = None) -> bool:
        return getattr(self, f"has_{action.name}_permission")(request, row)

    def buttons(self, request: HttpRequest, row: Any) -> list[dict[str, Any]]:
        """The actions that this user can take on this row now."""
        allowed = [action for action in self.decisions if self._may(request, action, row)]
        if not allowed:
            return []
        flags = {f"can_{action.name}": action.applies() for action in allowed}
        applies = self.get_queryset(request).filter(pk=row.pk).values(**flags).first() or {}
        return [
            {"label": action.label, "url": self.url(self.model, action.name, row.pk)}
            for action in allowed
            if applies.get(f"can_{action.name}")
        ]

    def after_action_url(self, request: HttpRequest, pk: UUID) -> str:
        return self.url(self.model, "change", pk)

    def outcomes_of(self, ids: Sequence[UUID]) -> dict[UUID, Outcome]:
        """What has become of each of these rows that still exists."""
        left = Database().rows(self.model).filter(pk__in=ids).values_list("pk", flat=True)
        return dict.fromkeys(left, Outcome(messages.WARNING, ""))

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kw: Any) -> Any:
        if row := context["original"]:
            context["buttons"] = self.buttons(request, row)
        return super().render_change_form(request, context, *args, **kw)

    def _version(self, row: Any) -> str:
        moment = getattr(row, self.version_field)
        return f"{row.pk.hex}@{moment.timestamp() if moment else ''}"

    def _list_url(self, request: HttpRequest) -> str:
        query = request.GET.urlencode()
        return self.url(self.model) + (f"?{query}" if query else "")

    def ask(
        self, request: HttpRequest, action: Action, selected: QuerySet[Any], pk: UUID | None = None
    ) -> HttpResponse:
        back = self.url(self.model, "change", pk) if pk else self._list_url(request)
        rows = list(selected.filter(action.applies())[: MOST_AT_ONCE + 1])
        if not rows:
            if not pk:
                self.message_user(request, action.requirement, messages.WARNING)
                return HttpResponseRedirect(back)
            self.report(request, self._left_alone([pk], action.requirement))
            return HttpResponseRedirect(self.after_action_url(request, pk))
        more, rows = len(rows) > MOST_AT_ONCE, rows[:MOST_AT_ONCE]
        target = self.url(self.model, action.name, *filter(None, [pk]))
        context = {
            "action": action,
            "listed": [self.describe(row) for row in rows[:_LISTED]],
            "unlisted": max(len(rows) - _LISTED, 0),
            "limit": MOST_AT_ONCE if more else None,
            "some_left_out": not pk and selected.exclude(action.applies()).exists(),
            "seen": " ".join(map(self._version, rows)),
            "target": f"{target}?{request.GET.urlencode()}",
            "back": back,
        }
        if pk:
            return self.form_page(request, pk, "confirm", **context)
        return self.list_page(request, "confirm", **context)

    def _act(self, request: HttpRequest, action: Action, pk: UUID | None) -> HttpResponse:
        seen = set(request.POST.get("seen", "").split())
        try:
            ids = [UUID(version.partition("@")[0]) for version in seen]
        except ValueError:
            ids = []
        if not 0 < len(ids) <= MOST_AT_ONCE:
            raise BadRequest("An action is confirmed on its own page.")
        rows = self.get_queryset(request).filter(pk__in=ids).order_by("created_at")
        done, refused = [], {}
        for row in rows:
            if self._version(row) in seen and self._may(request, action, row):
                try:
                    if self._perform(request, action, row):
                        done.append(row.pk)
                except IdempotencyError as error:
                    refused[row.pk] = Outcome(messages.ERROR, str(error))
        # Only now: one email that gets through changes all the others that were held with it.
        if action.sends:
            send_now(done)
            results = list(self.outcomes_of(done).values())
        else:
            results = [Outcome(messages.SUCCESS, str(action.done))] * len(done)
        late = list(set(ids) - {*done, *refused})
        stale = _("Changed in the meantime, so nothing more was done.")
        self.report(request, [*results, *refused.values(), *self._left_alone(late, stale)])
        return HttpResponseRedirect(
            self.after_action_url(request, pk) if pk else self._list_url(request)
        )

    def _perform(self, request: HttpRequest, action: Action, row: Any) -> bool:
        with Database().atomic():
            if done := action.perform(row, request.user.get_username()):
                self.log_change(request, row, str(action.done))
        return done

    def _left_alone(self, ids: Sequence[UUID], why: "StrOrPromise") -> list[Outcome]:
        found = self.outcomes_of(ids).values()
        stands = [
            Outcome(messages.WARNING, f"{why} {now.text}".strip(), now.reply) for now in found
        ]
        return stands + [Outcome(messages.WARNING, str(self.gone))] * (len(ids) - len(stands))

    def report(self, request: HttpRequest, results: Sequence[Outcome]) -> None:
        """A message for each kind of outcome, with the reply if those rows all got the same."""
        replies = defaultdict(list)
        for level, text, reply in results:
            replies[level, text].append(reply)
        for (level, text), group in replies.items():
            if len(set(group)) == 1:
                text = f"{text} {group[0]}".strip()
            if len(results) > 1:
                values = {"count": len(group), "total": len(results), "outcome": text}
                text = _("%(count)d of %(total)d: %(outcome)s") % values
            self.message_user(request, text, level)
