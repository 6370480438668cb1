// Prices per GPU-hour, chosen as `harness plan` chooses them, and the dialog that edits them.

const priceKey = (hardware, provider) => JSON.stringify([hardware, (provider ?? "").toLowerCase()]);
const isPrice = (usd) => typeof usd === "number" && usd > 0 && usd < 1e6;
const LISTED = groupBy(DATA.prices, (price) => price.hardware);
const storedPrices = [remembered.get("prices")].flat();
const editedPrices = new Map(storedPrices.filter((pair) => Array.isArray(pair) && isPrice(pair[1])));

const providersOf = (hardware) => (LISTED.get(hardware) ?? []).map((price) => price.provider).filter(Boolean);

function offersFor(hardware) {
  return (LISTED.get(hardware) ?? []).map((price) => {
    const edit = editedPrices.get(priceKey(hardware, price.provider));
    const source = price.indicative ? `list price${price.date ? `, ${price.date}` : ""}` : price.source;
    const offer = { usd: price.usd_per_gpu_hour, provider: price.provider, source, own: !price.indicative, plan: price.plan };
    return edit ? { ...offer, usd: edit, source: "your price", own: true, plan: null } : offer;
  });
}

// `stated` is the run's own budget.usd_per_gpu_hour.
function priceOf({ hardware, provider, price: stated }) {
  const edit = editedPrices.get(priceKey(hardware, provider));
  if (edit) return { usd: edit, source: "your price" };
  if (stated) return { usd: stated, source: "stated by the run" };
  let offers = offersFor(hardware);
  if (provider) {
    const named = offers.filter((offer) => offer.provider?.toLowerCase() === provider.toLowerCase());
    const general = editedPrices.get(priceKey(hardware, ""));
    if (!named.length && general) return { usd: general, source: "your price" };
    offers = named.length ? named : offers.filter((offer) => !offer.provider);
  }
  if (offers.some((offer) => offer.own)) offers = offers.filter((offer) => offer.own);
  if (offers.some((offer) => !offer.plan)) offers = offers.filter((offer) => !offer.plan);
  const middle = offers.sort((a, b) => a.usd - b.usd)[(offers.length - 1) >> 1];
  if (!middle) return null;
  const whose = offers.length > 1 ? `${offers.length === 2 ? "lower" : "median"} of ${offers.length} ${middle.own ? "of your" : "list"} prices` : null;
  return { usd: middle.usd, source: whose ?? [!provider && middle.provider, middle.source].filter(Boolean).join(", ") };
}

function editPrices(change) {
  change();
  remembered.set("prices", [...editedPrices]);
  render();
}

function priceTable(hardware, points) {
  const named = [...points.map((point) => point.provider), ...providersOf(hardware), ""];  // those in the chart first
  const providers = [...groupBy(named, (name) => name.toLowerCase()).values()].map(([name]) => name);
  const rows = providers.map((provider) => {
    const key = priceKey(hardware, provider);
    const stated = points.find((point) => point.price && priceKey(hardware, point.provider) === key)?.price;
    const source = el("small");
    const input = el("input", {
      type: "number", min: 0.0001, max: 999999, step: "any", inputmode: "decimal", value: editedPrices.get(key),
      "aria-label": `${hardwareTitle(hardware)}, ${provider || "no provider"}: dollars per GPU-hour`,
      oninput() {
        const usd = input.valueAsNumber;
        editPrices(() => (input.validity.valid && isPrice(usd) ? editedPrices.set(key, usd) : editedPrices.delete(key)));
        rows.forEach((row) => row.refresh());
      },
    });
    const refresh = () => {
      const price = priceOf({ hardware, provider, price: stated });
      input.placeholder = price ? hourly(price.usd).slice(1) : "none";
      source.textContent = input.validity.valid ? price?.source.replaceAll("-", "\u2011") ?? "no price yet" : "Not used: enter a price above 0.";
    };
    refresh();
    return { provider, input, source, refresh };
  });
  return table([
    { title: hardwareTitle(hardware), cell: (row) => row.provider || "No provider named" },
    { title: "Source", cell: (row) => row.source },
    { title: "$ per GPU-hour", number: true, cell: (row) => row.input },
  ], rows);
}

function openPrices(points) {
  const dialog = byId("prices");
  const systems = [...groupBy(points, (point) => point.hardware)];
  const list = el(".list.stack");
  const fill = () => list.replaceChildren(...systems.map(([hardware, own]) => priceTable(hardware, own)));
  if (dialog.open) return;
  fill();
  const opener = document.activeElement.id;
  dialog.onclose = () => byId(opener || "edit-cost")?.focus({ preventScroll: true });
  dialog.replaceChildren(
    el(".stack.tight", el("h2", { id: "prices-title" }, "Edit Cost"),
      el("p.note.muted", "List prices are on-demand and only indicative. Type your own: the charts follow at once, and this browser remembers them.")),
    list,
    el(".row.apart",
      button("Reset all prices", () => { editPrices(() => editedPrices.clear()); fill(); }),
      button("Done", () => dialog.close(), { class: "primary" })),
  );
  dialog.showModal();
}
