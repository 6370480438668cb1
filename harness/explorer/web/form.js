// The controls and notices that the training and inference tabs share.

function select(id, options, value, onchange) {
  const option = ([key, text, disabled]) => el("option", { value: key, selected: key === value, disabled: Boolean(disabled) }, clipped(text, 100));
  const entries = options.map((entry) => (entry.group ? el("optgroup", { label: entry.group }, entry.options.map(option)) : option(entry)));
  return el("select", { id, onchange: (event) => onchange(event.target.value) }, entries);
}

function facetOptions(tab, choice, key) {
  const listed = (points, fitting) => distinct(points.flatMap((point) => offered(key, point))).sort((a, b) => inOrder(key, a, b))
    .map((value) => [value, (FACETS[key].option ?? FACETS[key].name)(value) + (!fitting || fitting.has(value) || value === choice[key] ? "" : " (changes other choices)")]);
  if (key === "model") {
    tab.models ??= [{ group: "Models", options: listed(tab.points.filter((point) => !isTrial(point))) },
      { group: "Trials: CPU, smoke and proxy runs", options: listed(tab.points.filter(isTrial)) }].filter((group) => group.options.length);
    return tab.models;
  }
  const ofModel = pointsOfModel(tab, choice);
  const fitting = new Set(ofModel.filter((point) => fitsChoice(tab, point, choice, key)).flatMap((point) => offered(key, point)));
  return [...(tab.single.includes(key) ? [] : [[ALL, key === choice.by ? "All, compared in the charts" : "All"]]), ...listed(ofModel, fitting)];
}

function facetFields(tab, { choice }, onchange) {
  const evaluate = select("by", tab.evaluated.map((key) => [key, FACETS[key].by ?? FACETS[key].title]), choice.by, (value) => onchange("by", value));
  const fields = tab.facets.map((key) => field(FACETS[key].title, isCompared(tab, key, choice.by)
    ? el("select", { id: key, disabled: true }, el("option", "Compared in the charts"))
    : select(key, facetOptions(tab, choice, key), choice[key], (value) => onchange(key, value))));
  return [fields[0], field("Evaluate by", evaluate), ...fields.slice(1)];
}

// The wish after one control changes, which wins over the others. While one list is being gone through, the
// wishes from before stand, so that a value on the way costs none of them.
function changed(wish, choice, key, value) {
  const before = wish.first === key && key !== "by" ? Object.fromEntries(Object.keys(choice).map((each) => [each, wish[each] ?? choice[each]])) : choice;
  const next = { ...before, [key]: value, first: key };
  if (key === "by" && value !== "model") delete next[value];
  if (key === "by" && next[choice.by] === ALL) delete next[choice.by];
  return next;
}

function nearestNotice({ replaced, choice }, wish) {
  const names = (source) => listed(replaced.map((key) => clipped(FACETS[key].name(source[key]), 80)));
  return replaced.length > 0 &&
    el("p.notice", { id: "nearest", role: "status" }, `With the other choices there is nothing for ${names(wish)}. Chosen instead: ${names(choice)}.`);
}

function trialNotice(points) {
  const kinds = distinct(points.flatMap((point) => runOf(point).trial)).filter((kind) => kind !== "emulated");
  return kinds.length > 0 && el(".notice", `These are ${listed(kinds)} runs. Their figures say nothing of the full model on a GPU, so they are compared only with each other.`);
}

function card({ id, title, about, finding, context, href, current }) {
  return el("a.card", { id: `card-${id}`, href, "aria-current": current && "true", "data-scroll": "result" },
    el("h2", title), el("small", about), el("p", finding), el("small", context), el("span.go", "Open the comparison →"));
}

function resultHeading(by, context, points, ...controls) {
  const facet = (FACETS[by].by ?? FACETS[by].title).replace(/^.(?=[a-z])/, (letter) => letter.toLowerCase());
  return el(".row.apart", { id: "result", tabindex: -1 },
    el("", el("h2", `Results by ${facet}`), el("p.muted", { id: "context" }, context)),
    el(".row", el("span", distinct(points.map((point) => point.basis)).map((basis) => badge(basis))), controls));
}
