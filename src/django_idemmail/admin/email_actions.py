from django.utils.translation import gettext_lazy as _

from django_idemmail.admin.actions import Action
from django_idemmail.delivery import decisions

RESEND = Action(
    "resend",
    _("Resend"),
    decisions.resendable,
    lambda email, by, later: decisions.resend(email, by, later=later),
    consequence=_(
        "The same message goes out again, under the same Message-ID and key. If its status is "
        "unknown, the first one may have arrived, and the recipient would get a second."
    ),
    requirement=_("Only failed, unknown or canceled mail whose content is kept can be resent."),
    done=_("Queued to be sent again."),
)
MARK_SENT = Action(
    "mark_sent",
    _("Mark as sent"),
    decisions.markable,
    lambda email, by, later: decisions.mark_sent(email, by),
    consequence=_(
        "Do this once the recipient, or the service's own log, confirms that the mail arrived. "
        "Nothing is sent, and it can no longer be resent."
    ),
    requirement=_("Only mail whose status is unknown can be marked as sent."),
    done=_("Marked as sent."),
)
RELEASE = Action(
    "release",
    _("Release"),
    decisions.releasable,
    lambda email, by, later: decisions.release(email, by, later=later),
    consequence=_("The service is tried again now. If it is still down, the mail is held again."),
    requirement=_("Only held mail can be released."),
    done=_("Released."),
)
CANCEL = Action(
    "cancel",
    _("Cancel sending"),
    decisions.cancelable,
    lambda email, by, later: decisions.cancel(email, by),
    consequence=_(
        "The mail will not be sent. Its key is kept until it expires, so a retry of the job that "
        "made it sends nothing either."
    ),
    requirement=_(
        "Only queued, scheduled or held mail that has certainly not gone out can be canceled."
    ),
    done=_("Canceled."),
)

EMAIL_ACTIONS = (RESEND, MARK_SENT, RELEASE, CANCEL)
