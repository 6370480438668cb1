// Prices per GPU-hour, chosen as `harness plan` chooses them, with those that the user has typed.

const PRICE_RULES = { unit: /^\$|\$$/, least: 0.0001, most: 999999, optional: true };
const priceKey = (hardware, provider) => JSON.stringify([hardware, (provider ?? "").toLowerCase()]);
const isPrice = (usd) => typeof usd === "number" && usd > 0 && usd < 1e6;
const LISTED = groupBy(DATA.prices, (price) => price.hardware);
const editedPrices = new Map();

// Another tab may have changed them.
function recallPrices() {
  const stored = remembered.get("prices");
  if (!Array.isArray(stored)) return;
  editedPrices.clear();
  for (const pair of stored) if (Array.isArray(pair) && isPrice(pair[1])) editedPrices.set(...pair);
}

const providersOf = (hardware) => (LISTED.get(hardware) ?? []).map((price) => price.provider).filter(Boolean);

const typedPrice = (usd) => usd && { usd, source: "your price", typed: true };

// A typed price takes the place of that one row, so that lowering it never raises a median.
function offersFor(hardware) {
  return (LISTED.get(hardware) ?? []).map((price) => ({
    usd: price.usd_per_gpu_hour, provider: price.provider, own: !price.indicative, plan: price.plan,
    source: price.indicative ? `list price${price.date ? `, ${price.date}` : ""}` : price.source,
    ...typedPrice(editedPrices.get(priceKey(hardware, price.provider))),
  }));
}

// `stated` is the run's own budget.usd_per_gpu_hour.
function priceOf({ hardware, provider, price: stated }) {
  const edit = typedPrice(editedPrices.get(priceKey(hardware, provider)));
  if (edit) return edit;
  if (stated) return { usd: stated, source: "stated by the run", own: true };
  let offers = offersFor(hardware);
  if (provider) {
    const named = offers.filter((offer) => offer.provider?.toLowerCase() === provider.toLowerCase());
    const general = typedPrice(editedPrices.get(priceKey(hardware, "")));
    if (!named.length && general) return general;
    offers = named.length ? named : offers.filter((offer) => !offer.provider);
  }
  if (offers.some((offer) => offer.own)) offers = offers.filter((offer) => offer.own);
  if (offers.some((offer) => !offer.plan)) offers = offers.filter((offer) => !offer.plan);
  const middle = offers.sort((a, b) => a.usd - b.usd)[(offers.length - 1) >> 1];
  if (!middle) return null;
  if (offers.length === 1) return { ...middle, source: present([!provider && middle.provider, middle.source]).join(", ") };
  const typed = offers.filter((offer) => offer.typed).length;
  const whose = typed ? `prices, ${typed} typed by you` : middle.own ? "of your prices" : "list prices";
  return { usd: middle.usd, own: middle.own, source: `${offers.length === 2 ? "lower" : "median"} of ${offers.length} ${whose}` };
}

function editPrices(change) {
  recallPrices();
  change();
  remembered.set("prices", [...editedPrices]);
  render();
}

recallPrices();
addEventListener("storage", () => { recallPrices(); render(); });
