// Edit Cost. It takes an entry of the history, so that Back closes it.

// Those whose price can move one of these bars. "" stands for no provider.
function providersToEdit(hardware, points) {
  const named = points.map((point) => point.provider);
  const priced = new Set(providersOf(hardware).map((name) => name.toLowerCase()));
  const general = points.some((point) => point.everyProvider || !priced.has(point.provider.toLowerCase()));
  const inMedian = named.includes("") && !points.some((point) => point.everyProvider) ? providersOf(hardware) : [];
  return [...groupBy([...(general ? [""] : []), ...named, ...inMedian], (name) => name.toLowerCase()).values()].map(([name]) => name);
}

function priceTable(hardware, points, number) {
  const rows = providersToEdit(hardware, points).map((provider, place) => {
    const key = priceKey(hardware, provider);
    const stated = points.find((point) => point.price && priceKey(hardware, point.provider) === key)?.price;
    const source = el("small");
    const typed = numberInput({
      id: `price-${number}-${place}`, value: editedPrices.get(key), rules: PRICE_RULES,
      "aria-label": `${hardwareTitle(hardware)}, ${provider || "no provider"}: dollars per GPU-hour`,
      onread(usd) {
        editPrices(() => (usd ? editedPrices.set(key, usd) : editedPrices.delete(key)));
        rows.forEach((row) => row.refresh());
      },
    });
    const refresh = () => {
      const price = priceOf({ hardware, provider, price: stated });
      typed.firstChild.placeholder = price ? hourly(price.usd).slice(1) : "none";
      source.textContent = unbroken(price?.source ?? "no price yet");
    };
    refresh();
    return { provider, typed, source, refresh };
  });
  return table([
    { title: hardwareTitle(hardware), cell: (row) => [row.provider || "No provider named", el("br"), row.source] },
    { title: "$ per GPU-hour", number: true, cell: (row) => row.typed },
  ], rows);
}

function openPrices(points) {
  const dialog = byId("prices");
  if (dialog.open) return;
  const systems = [...groupBy(points, (point) => point.hardware)];
  const list = el(".list.stack");
  const fill = () => list.replaceChildren(...systems.map(([hardware, own], number) => priceTable(hardware, own, number)));
  fill();
  const opener = document.activeElement.id;
  dialog.onclose = () => {
    if (history.state?.dialog) history.back();
    byId(opener && opener !== "main" ? opener : "edit-cost")?.focus({ preventScroll: true });
  };
  dialog.replaceChildren(el("form", { method: "dialog" },
    el(".stack.tight", el("h2", { id: "prices-title" }, "Edit Cost"),
      el("p.note.muted", "List prices are on-demand and only indicative. Type your own: the charts follow at once, and this browser remembers them.")),
    list,
    el(".row.apart", button("Reset all prices", () => { editPrices(() => editedPrices.clear()); fill(); }), el("button.primary", "Done"))));
  history.pushState({ ...history.state, dialog: true }, "");
  closeHovers();
  dialog.showModal();
}

addEventListener("popstate", () => { if (!history.state?.dialog) byId("prices").close(); });
