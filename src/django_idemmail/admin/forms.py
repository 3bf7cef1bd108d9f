"""Forms for rows that the API writes too, perhaps while the form is open."""

import json
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from django_idemmail.models.fields import storable

# MariaDB refuses JSON that is nested 32 deep.
_DEEPEST_JSON = 30


class EditForm(forms.ModelForm):
    """Changes only what the person edited: the page carries the values that it first showed."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.editing = not self.instance._state.adding
        for field in self.fields.values():
            field.show_hidden_initial = self.editing and not field.disabled

    def first_shown(self, name: str) -> Any:
        field = self.fields[name]
        return field.hidden_widget().value_from_datadict(
            self.data, self.files, self.add_initial_prefix(name)
        )

    def full_clean(self) -> None:
        # Django takes a disabled field's value from the row, so edits are checked against the
        # row as it is now.
        untouched = [
            field
            for name, field in self.fields.items()
            if self.is_bound and field.show_hidden_initial and name not in self.changed_data
        ]
        for field in untouched:
            field.disabled = True
        super().full_clean()
        for field in untouched:
            field.disabled = False


class JsonObjectField(forms.JSONField):
    """Python reads more as JSON than databases store."""

    default_error_messages = {
        "invalid": _("Enter valid JSON, without NaN, Infinity, NUL or very deep nesting.")
    }

    def to_python(self, value: Any) -> Any:
        try:
            parsed = super().to_python(value)
            json.dumps(parsed, allow_nan=False)
            _check_storable(parsed)
        except (ValueError, RecursionError):
            raise forms.ValidationError(self.error_messages["invalid"], "invalid") from None
        return parsed

    def has_changed(self, initial: Any, data: Any) -> bool:
        try:
            return super().has_changed(initial, data)
        except forms.ValidationError:
            return True

    def bound_data(self, data: Any, initial: Any) -> Any:
        try:
            self.to_python(data)
        except forms.ValidationError:
            return forms.fields.InvalidJSONInput(data)
        return super().bound_data(data, initial)


def _check_storable(value: Any, depth: int = 0) -> None:
    if depth > _DEEPEST_JSON or (isinstance(value, str) and storable(value) != value):
        raise ValueError
    if isinstance(value, dict):
        value = [*value, *value.values()]
    for inner in value if isinstance(value, list) else ():
        _check_storable(inner, depth + 1)
