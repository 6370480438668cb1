// Draws the view that the URL names, and keeps the theme and the focus.

const VIEWS = new Map([["training", trainingView], ["inference", inferenceView], ["runs", runsView], ["run", runView], ["help", helpView]]);
const systemDark = matchMedia("(prefers-color-scheme: dark)");
let shownAddress = null;
let lastWidth = innerWidth;

function draw(fill) {
  const { view: named, state } = currentRoute();
  const view = VIEWS.has(named) ? named : "training";
  fill(byId("main"), present(VIEWS.get(view)(state)));
  for (const tab of document.querySelectorAll("nav a")) {
    if (tab.dataset.view.split(" ").includes(view)) tab.setAttribute("aria-current", "page");
    else tab.removeAttribute("aria-current");
  }
  document.title = `${byId("main").querySelector("h1").textContent} · Benchmark Explorer`;
  shownAddress = location.hash;
  drawCharts();
}

// The same view, after a change in it.
function render() {
  const place = currentPlace();
  draw(refill);
  restorePlace(place);
}

// Another view. `returning` goes to where the user left it, and `scrollTarget` to an element.
function navigated({ returning, scrollTarget } = {}) {
  const first = shownAddress === null;
  if (!first) places.set(shownAddress, currentPlace());
  draw((main, children) => main.replaceChildren(...children));
  const { state } = currentRoute();
  const target = byId(scrollTarget ?? state.part ?? (state.method ? `method-${state.method}` : `metric-${state.metric}`));
  if (!first) byId("main").focus({ preventScroll: true });
  if (returning && places.has(location.hash)) restorePlace(places.get(location.hash));
  else if (target) moveTo(target, state.metric ? "center" : "start");
  else scrollTo(0, 0);
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = theme === "dark" ? "Light theme" : "Dark theme";
}

const preferredTheme = () => (["light", "dark"].find((theme) => theme === remembered.get("theme")) ?? (systemDark.matches ? "dark" : "light"));

byId("theme").onclick = () => {
  setTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  remembered.set("theme", document.documentElement.dataset.theme);
  drawCharts();
};
systemDark.onchange = () => { setTheme(preferredTheme()); drawCharts(); };
byId("skip").onclick = () => byId("main").focus();
history.scrollRestoration = "manual";
addEventListener("hashchange", () => navigated({ returning: true }));
addEventListener("click", (event) => {
  const anchor = event.target.closest?.("a[href^='#']");
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history[anchor.hash === location.hash ? "replaceState" : "pushState"](null, "", anchor.hash);
  navigated({ returning: "return" in anchor.dataset, scrollTarget: anchor.dataset.scroll });
});
addEventListener("resize", () => {
  if (innerWidth !== lastWidth) drawCharts();
  lastWidth = innerWidth;
});
byId("footer").textContent = `${counted(OWN_RUNS.length, "run")} of yours and ${figure(DATA.runs.length - OWN_RUNS.length)} published results. ` +
  `Built ${DATA.built} by harness ${DATA.version}. This page makes no network request.`;
if (history.state?.dialog) history.replaceState({ draft: history.state.draft }, "");  // a reload closed it
setTheme(preferredTheme());
navigated();
