"""Dates, durations and the other scalars that label tables, as JSON and back."""

import datetime
import decimal
import sys
from typing import Any
from zoneinfo import ZoneInfo


def _zone(moment: datetime.datetime) -> str | None:
    """The name of a moment's time zone. One with no name is kept as its offset from UTC."""
    return getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)


def encode_scalar(value: Any) -> list[Any] | None:
    """`value` as `[kind, *JSON scalars]`, or None if it is of none of these kinds."""
    pandas = sys.modules.get("pandas")
    if pandas:  # first, since its times extend the standard library's
        if value is pandas.NaT or value is pandas.NA:
            return [str(value)]
        if isinstance(value, pandas.Timestamp):
            return ["Timestamp", value.isoformat(), value.unit, _zone(value)]
        if isinstance(value, pandas.Timedelta):
            return ["Timedelta", int(value.asm8.view("i8")), value.unit]
        if isinstance(value, pandas.Period):
            return ["Period", value.ordinal, value.freqstr]
    if isinstance(value, datetime.datetime):
        return ["datetime", value.isoformat(), _zone(value)]
    if isinstance(value, datetime.date):
        return ["date", value.isoformat()]
    if isinstance(value, datetime.time):
        return ["time", value.isoformat()]
    if isinstance(value, datetime.timedelta):
        return ["timedelta", value.days, value.seconds, value.microseconds]
    if isinstance(value, decimal.Decimal):
        return ["decimal", str(value)]
    if isinstance(value, bytes):
        return ["bytes", value.hex()]
    return None


def decode_scalar(node: list[Any]) -> Any:
    """The reverse of `encode_scalar`."""
    match node:
        case ["datetime", text, None]:
            return datetime.datetime.fromisoformat(text)
        case ["datetime", text, zone]:
            return datetime.datetime.fromisoformat(text).astimezone(ZoneInfo(zone))
        case ["date", text]:
            return datetime.date.fromisoformat(text)
        case ["time", text]:
            return datetime.time.fromisoformat(text)
        case ["timedelta", days, seconds, microseconds]:
            return datetime.timedelta(days, seconds, microseconds)
        case ["decimal", text]:
            return decimal.Decimal(text)
        case ["bytes", digits]:
            return bytes.fromhex(digits)

    import pandas

    match node:
        case ["NaT"]:
            return pandas.NaT
        case ["<NA>"]:
            return pandas.NA
        case ["Timestamp", text, unit, None]:
            return pandas.Timestamp(text).as_unit(unit)
        case ["Timestamp", text, unit, zone]:
            return pandas.Timestamp(text).as_unit(unit).tz_convert(zone)
        case ["Timedelta", count, unit]:
            return pandas.Timedelta(count, unit).as_unit(unit)
        case ["Period", ordinal, frequency]:
            return pandas.Period(ordinal=ordinal, freq=frequency)
    raise ValueError(f"it holds an unknown kind of value, {node[:1]}")
