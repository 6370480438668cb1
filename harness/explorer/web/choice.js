// How a wish becomes a choice that has data. What had to give way is always reported.

const isCompared = (tab, key, by) => key === by && !tab.narrowed?.includes(key);

function fitsChoice(tab, point, choice, except) {
  return tab.facets.every((key) => key === except || !choice[key] || isCompared(tab, key, choice.by) || fits(point, key, choice[key]));
}

// When models are compared, the one that was chosen says which: trials go only with trials of their kind.
function pointsOfModel(tab, { by, model }) {
  if (by !== "model") return tab.points.filter((point) => point.model === model);
  const chosen = tab.points.find((point) => point.model === model);
  const kinds = chosen ? trialKinds(chosen) : "";
  return tab.points.filter((point) => trialKinds(point) === kinds);
}

// Settles each facet in turn among the points that those before it leave, so that the result is never empty.
// The model comes first, and then `wish.first`, the control that was changed last.
function settle(tab, wish) {
  const by = tab.evaluated.includes(wish.by) ? wish.by : tab.evaluated[0];
  const choice = by === "model" ? { by, model: wish.model } : { by };
  const replaced = [];
  let points = by === "model" ? pointsOfModel(tab, choice) : tab.points;
  let best = null;
  for (const key of distinct(["model", wish.first, ...tab.facets]).filter((each) => tab.facets.includes(each) && !isCompared(tab, each, by))) {
    let value = wish[key] || (key === by ? ALL : tab.defaults?.[key]);
    if (value === ALL ? tab.single.includes(key) : !points.some((point) => offered(key, point).includes(value))) {
      const wished = value && value !== ALL;
      if (wished) replaced.push(key);
      if (wished && FACETS[key].gap) {
        value = lowest(distinct(points.flatMap((point) => offered(key, point))), (other) => FACETS[key].gap(value, other));
      } else {
        if (!best || !points.includes(best)) [best] = bestSeries(likeliest(tab, points, { ...wish, ...choice }, key), tab.identity, by);
        value = key === "system" ? best.hardware : FACETS[key].of(best);
      }
    }
    choice[key] = value;
    points = points.filter((point) => fits(point, key, value));
  }
  if (by === "version" && !points.every(isPlan)) points = points.filter((point) => !isPlan(point));  // a plan has no version
  return { choice, replaced, points };
}

// The points that keep the other wishes, if any do, and of those the results, if there are any.
function likeliest(tab, points, wish, key) {
  const orAll = (some, all) => (some.length ? some : all);
  const fitting = orAll(points.filter((point) => fitsChoice(tab, point, wish, key)), points);
  return orAll(fitting.filter((point) => !isComputed(point)), fitting);
}
