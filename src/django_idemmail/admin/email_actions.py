from functools import partial

from django.utils.translation import gettext_lazy as _

from django_idemmail.admin.actions import Action
from django_idemmail.delivery import decisions

RESEND = Action(
    "resend",
    _("Resend"),
    decisions.resendable,
    partial(decisions.resend, later=True),
    consequence=_(
        "The same message goes out again, under the same Message-ID and key. If its status is "
        "unknown, the first one may have arrived, and the recipient would get a second. "
        "Mail that is scheduled for later keeps its time."
    ),
    requirement=_("Only failed, unknown or canceled mail whose content is kept can be resent."),
    done=_("Queued to be sent again."),
    sends=True,
)
MARK_SENT = Action(
    "mark_sent",
    _("Mark as sent"),
    decisions.markable,
    decisions.mark_sent,
    consequence=_(
        "Do this once the recipient, or the service's own log, confirms that the mail arrived. "
        "Nothing is sent, and it can no longer be resent."
    ),
    requirement=_("Only mail whose status is unknown can be marked as sent."),
    done=_("Marked as sent."),
)
MARK_NOT_SENT = Action(
    "mark_not_sent",
    _("Close as not sent"),
    decisions.markable,
    decisions.mark_not_sent,
    consequence=_(
        "Do this once the recipient, or the service's own log, confirms that the mail never "
        "arrived. Nothing is sent now. It counts as failed, so a retry with its key is sent."
    ),
    requirement=_("Only mail whose status is unknown can be closed as not sent."),
    done=_("Closed as not sent."),
)
RELEASE = Action(
    "release",
    _("Release"),
    decisions.releasable,
    partial(decisions.release, later=True),
    consequence=_("The service is tried again now. If it is still down, the mail is held again."),
    requirement=_("Only held mail can be released."),
    done=_("Released."),
    sends=True,
)
CANCEL = Action(
    "cancel",
    _("Cancel sending"),
    decisions.cancelable,
    decisions.cancel,
    consequence=_(
        "The mail will not be sent. Its key is kept until it expires, so a retry of the job that "
        "made it sends nothing either."
    ),
    requirement=_(
        "Only queued, scheduled or held mail that has certainly not gone out can be canceled."
    ),
    done=_("Canceled."),
)

EMAIL_ACTIONS = (RESEND, MARK_SENT, MARK_NOT_SENT, RELEASE, CANCEL)
