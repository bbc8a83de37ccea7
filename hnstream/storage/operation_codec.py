"""Encode an operation as a map of its fields by name, without those that have their default."""

from typing import Any, get_args

from msgspec import msgpack, structs

from hnstream.history.batch import OperationRecord
from hnstream.storage.codec import UnknownFieldError
from hnstream.storage.sqlite import encode_blob


def _list_union_members(alias: Any) -> list[Any]:
    if isinstance(alias, type):
        return [alias]
    return [*_list_union_members(member) for member in get_args(alias.__value__)]


_RECORD_TYPES: dict[str, type[OperationRecord]] = {
    record_type.__name__.removesuffix("Record").lower(): record_type
    for record_type in _list_union_members(OperationRecord)
}
_TYPE_NAMES = {record_type: name for name, record_type in _RECORD_TYPES.items()}
_DEFAULTS = {
    name: {field.name: field.default for field in structs.fields(record_type)}
    for name, record_type in _RECORD_TYPES.items()
}
_parse_operation = msgpack.Decoder(tuple[str, dict[str, Any]]).decode


def encode_operation(record: OperationRecord) -> tuple[bytes, str | None]:
    """Return a checksummed blob, and separately the reason, which an erasure may remove."""
    type_name, values = _TYPE_NAMES[type(record)], structs.asdict(record)
    reason, defaults = values.pop("reason"), _DEFAULTS[type_name]
    fields = {name: value for name, value in values.items() if value != defaults[name]}
    return encode_blob((type_name, fields)), reason


def decode_operation(data: memoryview, reason: str | None) -> OperationRecord:
    type_name, fields = _parse_operation(data)
    if type_name not in _RECORD_TYPES:
        raise UnknownFieldError(f"an operation of type {type_name!r}")
    if not fields.keys() <= (known := _DEFAULTS[type_name].keys()):
        raise UnknownFieldError(f"the field {min(fields - known)!r} in a {type_name} operation")
    return _RECORD_TYPES[type_name](**fields, reason=reason)
