"""What all settings share: their strictness, their list types, and their error messages."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PositiveInt,
    ValidationError,
)

from matchad.errors import InputError, suggestion


def split_commas(value: Any) -> Any:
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
    )


S = TypeVar("S", bound=Settings)


def validate(kind: type[S], values: Mapping[str, Any]) -> S:
    """Build settings from plain values, or raise ``InputError`` about the first bad one."""
    try:
        return kind.model_validate(dict(values))
    except ValidationError as error:
        first = error.errors()[0]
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
        raise InputError(f"The setting {name} cannot be {first['input']!r}: {reason}.") from None


def flat_fields(kind: type[Settings]) -> dict[str, Any]:
    """The fields of a settings class and of its sections, by dotted name."""
    fields = {}
    for name, field in kind.model_fields.items():
        if isinstance(field.default, Settings):
            inner = flat_fields(type(field.default))
            fields.update({f"{name}.{key}": value for key, value in inner.items()})
        else:
            fields[name] = field
    return fields
