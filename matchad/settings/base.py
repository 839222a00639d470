"""What all settings share: their strictness, their list types, and their error messages."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PositiveInt,
    ValidationError,
)
from pydantic.fields import FieldInfo

from matchad.errors import InputError, suggestion


def split_commas(value: Any) -> Any:
    """``"a, b"`` or a lone number as a list. Anything else stays as it is."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


Names = Annotated[tuple[str, ...], BeforeValidator(split_commas)]
Widths = Annotated[tuple[PositiveInt, ...], BeforeValidator(split_commas)]


class Settings(BaseModel):
    """Frozen, and strict about unknown keys. A field's docstring is its help text."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )
    sections: ClassVar[dict[str, dict[str, FieldInfo]]] = {}
    """The fields that hold settings of their own, each with all of those."""


S = TypeVar("S", bound=Settings)


def validate(kind: type[S], values: Mapping[str, Any], section: str = "") -> S:
    """Build settings from plain values, or raise ``InputError`` about the first bad one.

    ``section`` goes before the names in the message, as in ``model.alpha``.
    """
    try:
        return kind.model_validate(dict(values))
    except ValidationError as error:
        first = error.errors()[0]
        if isinstance(worded := first.get("ctx", {}).get("error"), InputError):
            raise worded from None
        name = ".".join(part for part in first["loc"] if isinstance(part, str))
        if first["type"] == "extra_forbidden":
            hint = suggestion(name, flat_fields(kind))
            raise InputError(f"There is no setting {name!r}.{hint}") from None
        reason = first["msg"].removeprefix("Value error, ")
        if not name:  # a rule over several settings, which says it all
            raise InputError(reason) from None
        reason = reason[0].lower() + reason[1:]
        if first["type"] == "string_type" and isinstance(first["input"], bool):
            reason = "YAML reads no and yes as switches, so put them in quotes"
        name = f"{section}.{name}" if section else name
        raise InputError(f"The setting {name} cannot be {first['input']!r}: {reason}.") from None


def flat_fields(kind: type[Settings]) -> dict[str, FieldInfo]:
    """The fields of a settings class and of its sections, by dotted name."""
    fields: dict[str, FieldInfo] = {}
    for name, field in kind.model_fields.items():
        if name in kind.sections:
            fields |= {f"{name}.{key}": inner for key, inner in kind.sections[name].items()}
        else:
            fields[name] = field
    return fields
