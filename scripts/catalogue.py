"""Writes the catalogue of models from the public lists of LiteLLM and genai-prices, both under the MIT licence.

    pip install --upgrade genai-prices && pip install --upgrade --no-deps litellm
    python scripts/catalogue.py

LiteLLM has exact names, limits and abilities, so it leads. genai-prices adds the names that it lacks, and changes of
price that have been announced. A name that neither lists any longer keeps its row. A model whose bill has a part
that a row cannot state gets none, since half a price would let a cap be passed.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from decimal import ROUND_UP, Decimal
from importlib import metadata
from pathlib import Path
from typing import Any

from genai_prices import data, types

FOLDER = Path(__file__).parent.parent / "crates/providers/src/catalogue"
TODAY = datetime.now(UTC).date()
MILLION = 1_000_000

Row = dict[str, Any]
Entry = dict[str, Any]
Key = tuple[str, str]
"""A host, and its name for a model."""

VENDORS = ("openai", "anthropic", "gemini", "mistral", "xai", "deepseek")
LITELLM_HOSTS = {
    **{vendor: vendor for vendor in VENDORS},
    "azure": "azure",
    "azure_ai": "azure",
    "bedrock": "bedrock",
    "bedrock_converse": "bedrock",
    "bedrock_mantle": "bedrock-mantle",
    "vertex_ai": "vertex",
    "openrouter": "openrouter",
    "groq": "groq",
    "together_ai": "together",
}
GENAI_HOSTS = {
    "openai": ["openai"],
    "anthropic": ["anthropic"],
    "google": ["gemini", "vertex"],
    "mistral": ["mistral"],
    "x-ai": ["xai"],
    "deepseek": ["deepseek"],
    "azure": ["azure"],
    "aws": ["bedrock"],
    "openrouter": ["openrouter"],
    "groq": ["groq"],
    "together": ["together"],
}
RATE_KEYS = (
    "input_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
    "output_cost_per_token",
)
TIERS = ("priority", "flex", "ultrafast")
MODES = ("chat", "responses", "embedding")

# Models that bill pictures or sound at rates of their own, or that search on every call for a fee.
BILLS_MORE_THAN_TEXT = re.compile(
    r"(?<!embed)-image|-(tts|realtime|transcribe|live|native-audio)\b"
    r"|-search-(preview|api)|^deep-research|sonar|[-:]online$|(^|/)compound"
)

# Neither list counts pictures, so these are allowances: the most tokens for an image, and for a page of a PDF, which
# is sent as its text and its picture. The first pattern that fits a name applies.
PICTURE_TOKENS = (
    (r"gpt-4o-mini", 50_000, 40_000),
    (r"gpt|(^|[/:])o\d", 50_000, 8_000),
    (r"", 10_000, 8_000),
)


@dataclass(frozen=True)
class Price:
    """Dollars for a million tokens of input, cache read, cache write and output."""

    rates: tuple[Decimal, ...]
    long: tuple[int, tuple[Decimal, ...]] | None = None
    change: "tuple[date, Price] | None" = None

    def times(self, factor: Decimal) -> "Price":
        def scaled(rates: tuple[Decimal, ...]) -> tuple[Decimal, ...]:
            return tuple(rate * factor for rate in rates)

        long = (self.long[0], scaled(self.long[1])) if self.long else None
        change = (self.change[0], self.change[1].times(factor)) if self.change else None
        return Price(scaled(self.rates), long, change)

    def as_row(self) -> Row:
        row: Row = {"rates": [decimal(rate) for rate in self.rates]}
        if self.long:
            row["long"] = [self.long[0], [decimal(rate) for rate in self.long[1]]]
        if self.change:
            row["change"] = [self.change[0].isoformat(), self.change[1].as_row()]
        return row


def decimal(amount: Decimal) -> str:
    """Some listed prices went through a float, so its noise is taken off before the rest is rounded up."""
    exact = round(amount, 11).quantize(Decimal("1e-9"), ROUND_UP)
    return f"{exact.normalize():f}"


def with_caches(rates: list[Decimal | None]) -> tuple[Decimal, ...]:
    """A cache that has no price of its own costs what other input does."""
    listed_input, read, write, output = rates
    plain = listed_input or Decimal(0)
    return (plain, read or plain, max(write or plain, plain), output or Decimal(0))


def litellm_rates(entry: Entry, suffix: str) -> tuple[Decimal, ...] | None:
    rates = [entry.get(key + suffix) for key in RATE_KEYS]
    if rates[0] is None or (rates[3] is None and entry["mode"] != "embedding"):
        return None
    if not rates[0] and any(value for key, value in entry.items() if re.search("cost_per_(image|second)", key)):
        return None
    rates[3] = max(rates[3] or 0, entry.get("output_cost_per_reasoning_token" + suffix) or 0)
    return with_caches([None if rate is None else Decimal(rate) * MILLION for rate in rates])


def litellm_price(entry: Entry, suffix: str = "") -> Price | None:
    rates = litellm_rates(entry, suffix)
    if rates is None:
        return None

    matches = (re.fullmatch(rf"input_cost_per_token_above_(\d+)k_tokens{suffix}", key) for key in entry)
    steps = sorted(int(match[1]) for match in matches if match)
    if not steps:
        return Price(rates)

    # There is room for one step, so the dearest rates begin at the first.
    dearest = litellm_rates(entry, f"_above_{steps[-1]}k_tokens{suffix}")
    return Price(rates, (steps[0] * 1000, dearest) if dearest else None)


def tier_price(entry: Entry, tier: str, standard: Price) -> Price | None:
    """What is not listed for a tier is taken to stand to the standard price as its input does."""
    listed = litellm_price(entry, f"_{tier}")
    if listed is None or not standard.rates[0]:
        return None
    scaled = standard.times(listed.rates[0] / standard.rates[0])
    return Price(listed.rates, listed.long or scaled.long, scaled.change)


def genai_rates(prices: types.ModelPrice) -> Price:
    rates = [vars(prices).get(f"{kind}_mtok") for kind in ("input", "cache_read", "cache_write", "output")]
    base = with_caches([getattr(rate, "base", rate) for rate in rates])
    steps = [step.start for rate in rates for step in getattr(rate, "tiers", [])]
    if not steps:
        return Price(base)
    dearest = with_caches([rate.tiers[-1].price if isinstance(rate, types.TieredPrices) else rate for rate in rates])
    return Price(base, (min(steps), dearest))


def genai_price(model: types.ModelInfo) -> Price:
    """Today's price at its dearest hour, with the next change if one is announced."""
    if not isinstance(model.prices, list):
        return genai_rates(model.prices)

    price, changes = Price(with_caches([None] * 4)), []
    for conditional in model.prices:
        rates, constraint = genai_rates(conditional.prices), conditional.constraint
        if not isinstance(constraint, types.StartDateConstraint):
            price = max(price, rates, key=lambda each: each.rates)
        elif constraint.start_date <= TODAY:
            price = rates
        else:
            changes.append((constraint.start_date, rates))
    return replace(price, change=min(changes, key=lambda change: change[0], default=None))


def exact_names(clause: Any) -> Iterator[str]:
    """The names in a rule for matching. Its patterns are left out, since a like name may be a dearer model."""
    if isinstance(clause, types.ClauseOr):
        for inner in clause.or_:
            yield from exact_names(inner)
    elif isinstance(clause, types.ClauseEquals):
        yield clause.equals


def genai_models() -> dict[Key, types.ModelInfo]:
    models = {}
    for provider in data.providers:
        for host in GENAI_HOSTS.get(provider.id, []):
            for model in provider.models:
                for name in (model.id, *exact_names(model.match)):
                    is_made_up = name.startswith("regional.") or name.endswith(":batch")
                    is_vertex_only = host == "gemini" and not re.match(r"gem(ini|ma)-(?!.*maas)", name)
                    if not is_made_up and not is_vertex_only:
                        models[host, name.lower()] = model
    return models


def litellm_list() -> Iterator[tuple[Key, Entry]]:
    file = metadata.distribution("litellm").locate_file("litellm/model_prices_and_context_window_backup.json")
    listed = json.loads(Path(str(file)).read_text(), parse_float=Decimal)
    for key, entry in listed.items():
        entry = listed.get(entry.get("alias_of"), entry)
        provider = entry.get("litellm_provider", "").split("-")[0]
        lead, _, rest = key.partition("/")
        name = rest if lead in LITELLM_HOSTS else key
        if provider in LITELLM_HOSTS and "commitment" not in name:
            yield (LITELLM_HOSTS[provider], name.lower()), entry


def litellm_entries() -> dict[Key, Entry]:
    entries: dict[Key, Entry] = {}
    for key, entry in litellm_list():
        if entry.get("mode") in MODES:
            entries.setdefault(key, entry)
    return entries


def earlier_claude(key: Key, entries: dict[Key, Entry]) -> Entry:
    """A Claude model that is too new for LiteLLM is taken to have the limits and rules of the version before it."""
    host, name = key
    family = re.fullmatch(r"(.*claude-[a-z]+-\d+[-.])(\d)", name)
    if not family:
        return {}
    earlier = entries.get((host, f"{family[1]}{int(family[2]) - 1}"), {})
    return {field: value for field, value in earlier.items() if not re.search("cost|deprecation", field)}


def reasoning(entry: Entry) -> str | None:
    if not entry.get("supports_reasoning"):
        return None
    if entry.get("supports_none_reasoning_effort") is False:
        return "always"
    return "on_request" if entry.get("default_reasoning_effort") == "none" else "by_default"


def row_of(name: str, price: Price, entry: Entry) -> Row:
    tiers = {tier: tier_price(entry, tier, price) for tier in TIERS}
    regional = (
        entry.get("provider_specific_entry", {}).get("us")
        or entry.get("regional_endpoint_uplift_multiplier")
        or entry.get("regional_processing_uplift_multiplier_eu")
    )
    # Only Gemini's fee for a search differs between models. The others' are for search tools that we do not use.
    search = max(entry.get("search_context_cost_per_query", {}).values(), default=0) if "gemini" in name else 0
    image, page = next((image, page) for pattern, image, page in PICTURE_TOKENS if re.search(pattern, name))
    embeds = entry.get("mode") == "embedding" or "embed" in name
    row = {
        "price": price.as_row(),
        "tiers": {tier: listed.as_row() for tier, listed in tiers.items() if listed},
        "regional_percent": int(regional * 100) if regional else None,
        "search": decimal(Decimal(search)) if search else None,
        "search_fee_is_per_call": bool(search) and entry.get("web_search_billing_unit") != "per_query",
        "window": int(entry.get("max_input_tokens") or 0),
        "output": None if embeds else int(entry.get("max_output_tokens") or 0),
        "image": None if embeds else image,
        "page": None if embeds else page,
        "reasons": reasoning(entry),
        "refuses_sampling": entry.get("supports_sampling_params") is False,
        "refuses_forced_tool": entry.get("supports_forced_tool_use") is False,
        "responses_only": entry.get("mode") == "responses",
        "retires": entry.get("deprecation_date"),
    }
    return {field: value for field, value in row.items() if value}


def price_of(key: Key, entry: Entry | None, model: types.ModelInfo | None) -> Price | None:
    first = litellm_price(entry) if entry else None
    second = genai_price(model) if model else None
    if first and second:
        if first.rates == second.rates:
            return replace(first, long=first.long or second.long, change=second.change)
        # LiteLLM gives a Bedrock model with no prefix the global price, and it runs in one region.
        return max(first, second, key=lambda price: price.rates) if key[0] == "bedrock" else first

    if first:
        return first
    host, name = key
    is_free = host == "openrouter" and name.endswith(":free")
    counts_tokens = second and second.rates[0] and (second.rates[3] or "embed" in name)
    return second if is_free or counts_tokens else None


def is_whole_price(name: str, row: Row) -> bool:
    listed_input, *_, output = row["price"]["rates"]
    embeds = "image" not in row
    lacks_output = output == "0" and listed_input != "0" and not embeds
    return not lacks_output and not BILLS_MORE_THAN_TEXT.search(name)


def makers_price(name: str, rows: dict[Key, Row]) -> Row | None:
    """The maker's price for what a host calls `us.openai.gpt-5.5`, `eu/gpt-5.5` or `openai/gpt-5.5`."""
    bare = re.sub(r"^(.*/)?([a-z-]+\.)*|-v\d:\d$", "", name)
    return next((rows[vendor, bare]["price"] for vendor in VENDORS if (vendor, bare) in rows), None)


def add_long_step(price: Row, makers: Row) -> None:
    """Makes long calls dearer by as much as the maker does."""
    if "long" not in price:
        above, long_rates = makers["long"]
        rates = zip(price["rates"], long_rates, makers["rates"], strict=True)
        price["long"] = [above, [decimal(Decimal(own) * Decimal(long) / Decimal(base)) for own, long, base in rates]]
    if "change" in price:
        add_long_step(price["change"][1], makers)


def add_long_steps(rows: dict[Key, Row]) -> None:
    """The lists often leave a host's step out. To assume one that is not there only holds and books too much."""
    for (_, name), row in rows.items():
        makers = makers_price(name, rows)
        if not makers or "long" not in makers or "0" in makers["rates"]:
            continue
        can_be_long = "window" not in row or row["window"] > makers["long"][0]
        if can_be_long:
            for price in (row["price"], *row.get("tiers", {}).values()):
                add_long_step(price, makers)


def main() -> None:
    path = FOLDER / "models.tsv"
    lines = path.read_text().splitlines() if path.exists() else []
    fields = (line.split("\t") for line in lines if line[0] != "#")
    rows: dict[Key, Row] = {(host, name): json.loads(row) for host, name, row in fields}

    entries, models = litellm_entries(), genai_models()
    for key in entries.keys() | models.keys():
        model = models.get(key)
        price = price_of(key, entries.get(key), model)
        main_name = (key[0], model.id) if model else key
        entry = entries.get(key) or entries.get(main_name) or earlier_claude(key, entries)
        if model and model.context_window:
            entry = {"max_input_tokens": model.context_window, **entry}
        # A price of nothing is more often a gap in a list than a gift, unless the model's maker gives it.
        if price and (any(price.rates) or key[0] in VENDORS or key[1].endswith(":free")):
            rows[key] = row_of(key[1], price, entry)

    not_chat = {key for key, entry in litellm_list() if entry.get("mode") and key not in entries}
    rows = {key: row for key, row in rows.items() if key not in not_chat and is_whole_price(key[1], row)}
    add_long_steps(rows)

    sources = " and ".join(f"{package} {metadata.version(package)}" for package in ("litellm", "genai-prices"))
    heading = f"# Written by scripts/catalogue.py from {sources}, both under the MIT licence.\n"
    table = ("\t".join([*key, json.dumps(rows[key], separators=(",", ":"))]) + "\n" for key in sorted(rows))
    path.write_text(heading + "".join(table))
    (FOLDER / "date.txt").write_text(TODAY.isoformat())

    current = [
        key
        for key, entry in entries.items()
        if key[0] in VENDORS and entry["mode"] != "embedding" and entry.get("deprecation_date", "9") > str(TODAY)
    ]
    unpriced = sorted(name for host, name in current if (host, name) not in rows)
    print(f"{len(rows)} names. Of LiteLLM's {len(current)} current first-party chat models, these have no price:")
    print(", ".join(unpriced) or "none")


if __name__ == "__main__":
    main()
