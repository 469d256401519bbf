"""Reads genai-prices' bundled data: addresses and models on stdin, their tariffs on stdout.

This runs as a process of its own, since the data takes about 90 MB that Python never gives back.
"""

import sys
from datetime import UTC, datetime
from typing import Any

import msgspec
from genai_prices.data_snapshot import get_snapshot

from snaffle.models.prices import Tariff
from snaffle.models.profile import Prices


def _listed(base_url: str, model: str) -> Tariff | None:
    """A price that varies with the hour is taken at its highest."""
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


if __name__ == "__main__":
    wanted = msgspec.json.decode(sys.stdin.buffer.read())
    sys.stdout.buffer.write(msgspec.json.encode([_listed(*pair) for pair in wanted]))
