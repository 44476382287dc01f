"""A model's listing as it really is: the price table's, under corrections.toml, for the right place."""

import re
from collections.abc import Sequence
from dataclasses import replace

from turnstream.pricing.offers import UNKNOWN, Adjustment, Listing, Offer
from turnstream.pricing.rules import PriceRules, PriceTable

# All of their calls have a region, and the price depends on it.
_ALWAYS_IN_A_REGION = ("aws", "azure")
_IN_A_REGION = ("region", "*")
_BEDROCK_PROFILE = re.compile(r"(?:^|/)(global|us-gov|apac|[a-z]{2})\.[a-z]+\.")
_BEDROCK_VENDOR = re.compile(r"regional\.([a-z]+\.)")


def with_place(table: PriceTable, provider: str, model: str, context: dict[str, str]) -> dict[str, str]:
    """Adds what the model's name shows of where it was served, and marks what nothing shows."""
    context = dict(context)
    if provider == "aws":
        profile = _BEDROCK_PROFILE.search(model)
        if profile and profile[1] == "us-gov":
            context.setdefault("region", "us-gov")
        if profile or not _global_twin(table, model):
            context.pop("profile", None)
        else:
            context.setdefault("profile", UNKNOWN)
    if provider in _ALWAYS_IN_A_REGION:
        context.setdefault("region", UNKNOWN)
    return context


def corrected_listing(
    table: PriceTable, corrections: PriceRules, provider: str, model: str, context: dict[str, str]
) -> Listing | None:
    """`context` is from `with_place`."""
    listing = table.find(provider, model)
    if provider == "aws" and context.get("profile") in ("global", UNKNOWN):
        listing = _global_twin(table, model)
    names = _names(model, listing)
    offers = [
        replace(one.offer, context=one.offer.context - {_IN_A_REGION})
        for one in corrections.prices.get(provider, ())
        if any(map(one.model.matches, names))
        if "region" in context or _IN_A_REGION not in one.offer.context
    ]
    return _listing_of(listing.name if listing else model, offers) if offers else listing


def with_adjustments(
    corrections: PriceRules, provider: str, model: str, listing: Listing | None
) -> tuple[Listing | None, list[Adjustment]]:
    names = _names(model, listing)
    adjustments = [one for one in corrections.adjustments if one.covers(provider, names)]
    if listing and any(one.schedule.hours for one in adjustments):  # they replace the table's own peak hours
        listing = replace(listing, standard=[one for one in listing.standard if not one.schedule.hours])
    return listing, adjustments


def _names(model: str, listing: Listing | None) -> list[str]:
    return [model, listing.name.lower()] if listing else [model]


def _listing_of(name: str, latest_first: Sequence[Offer]) -> Listing:
    standard = [one for one in reversed(latest_first) if not one.context]
    return Listing(name, standard, [one for one in latest_first if one.context], is_corrected=True)


def _global_twin(table: PriceTable, model: str) -> Listing | None:
    """The table gives a bare Bedrock name the regional price, though a cheaper profile may have served it."""
    listing = table.find("aws", model)
    if listing and (vendor := _BEDROCK_VENDOR.match(listing.name)):
        twin = table.find("aws", f"global.{vendor[1]}{model.rpartition('/')[2].removeprefix(vendor[1])}")
        if twin and twin.name.startswith("global."):
            return twin
    return None
