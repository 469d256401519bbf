"""What a reply costs. An unknown price is None, never zero."""

import contextlib
import hashlib
import os
import time
from importlib.util import find_spec
from typing import Any

import msgspec
from msgspec import Struct

from snaffle.core.host import Host
from snaffle.core.messages import Usage
from snaffle.models.choice import Choice
from snaffle.models.profile import Prices
from snaffle.system.files import write_atomically

_FORMAT = 1
_FRESH_SECONDS = 7 * 86_400  # the bundled data holds changes of price with a future date


class Tariff(Struct, frozen=True):
    """Prices by the size of the prompt: those of the last tier that it exceeds apply to the whole call."""

    tiers: tuple[tuple[int, Prices], ...]

    def cost(self, usage: Usage) -> float:
        reached = [prices for start, prices in self.tiers if usage.input > start]
        return (reached[-1] if reached else self.tiers[0][1]).of(usage)


class _Stored(Struct, frozen=True):
    version: int
    data: str  # which copy of the bundled data this came from
    time: float
    tariff: Tariff | None


def price_known(choice: Choice, host: Host) -> bool:
    """Whether replies will carry a cost. May block for half a second."""
    return choice.service.dialect.reports_cost or tariff(choice, host) is not None


def needs_look_up(choice: Choice) -> bool:
    return bool(choice.base_url) and not (
        choice.profile.prices or choice.service.embedded or choice.on_loopback
    )


def tariff(choice: Choice, host: Host) -> Tariff | None:
    """Blocks while genai-prices loads, unless an earlier run has stored the answer."""
    if not needs_look_up(choice):
        prices = choice.profile.prices or (Prices(input=0, output=0) if choice.service.embedded else None)
        return Tariff(((0, prices),)) if prices else None
    name = hashlib.sha256(f"{choice.base_url} {choice.model}".encode()).hexdigest()[:24]
    path, data = host.cache_dir / "prices" / f"{name}.json", _data_stamp()
    with contextlib.suppress(OSError, ValueError):
        stored = msgspec.json.decode(path.read_bytes(), type=_Stored)
        fresh = 0 <= time.time() - stored.time < _FRESH_SECONDS
        if stored.version == _FORMAT and stored.data == data and fresh:
            return stored.tariff
    found = listed(choice.base_url, choice.model)
    with contextlib.suppress(OSError):
        write_atomically(path, msgspec.json.encode(_Stored(_FORMAT, data, time.time(), found)))
    return found


def listed(base_url: str, model: str) -> Tariff | None:
    """The price in genai-prices' bundled data. One that varies with the hour is taken at its highest."""
    from datetime import UTC, datetime

    from genai_prices.data_snapshot import get_snapshot

    try:
        _, info = get_snapshot().find_provider_model(model, None, None, base_url)
    except LookupError:
        return None
    now = datetime.now(UTC)
    hourly = [_from_listing(info.get_prices(now.replace(hour=hour))) for hour in range(24)]
    return max(filter(None, hourly), key=lambda found: found.tiers[0][1].output, default=None)


def _from_listing(listing: Any) -> Tariff | None:
    rates = {name: getattr(listing, f"{name}_mtok", None) for name in Prices.__struct_fields__}
    if rates["input"] is None or rates["output"] is None:
        return None

    def at(rate: Any, start: int) -> float:
        reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
        return float(reached[-1] if reached else getattr(rate, "base", rate))

    starts = sorted({0, *(tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ()))})
    known = {name: rate for name, rate in rates.items() if rate is not None}
    return Tariff(tuple((n, Prices(**{name: at(rate, n) for name, rate in known.items()})) for n in starts))


def _data_stamp() -> str:
    spec = find_spec("genai_prices")
    return f"{spec.origin} {os.stat(spec.origin).st_mtime_ns}" if spec and spec.origin else ""
