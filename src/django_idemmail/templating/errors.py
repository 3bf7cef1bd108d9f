class TemplateError(ValueError):
    """`part` names the one of `PARTS` that is at fault, where that is known."""

    part = ""


class InvalidVariable(TemplateError):
    """A variable is missing, or its value is unfit for its place."""


class InvalidAddress(TemplateError):
    pass


class TooLong(TemplateError):
    pass
