// The other settings in which compared results differ.

// What goes with a facet, and so is no news when that facet differs.
const IMPLIED = /^(model\.|hardware\.|precision\.(name|emulate)|gpus$|provider$|recipe$|device$|usecase$|smoke|profile\.|infer\.(requests|concurrency|rate|input_len|output_len)$)/;

// Between precisions, a setting that has its preset's value is a part of the precision.
function presetSettings(point, points) {
  if (points.every((other) => other.precision === point.precision)) return [];
  const settings = settingsOf(runOf(point));
  return flattened({ precision: PRESETS.get(point.precision) ?? {} }).filter(([key, value]) => settings.get(key) === value).map(([key]) => [key, "as in its preset"]);
}

// [[key, a value for each point]]. Unstated ones differ from nothing.
function differences(points) {
  const sides = points.map((point) => {
    const run = runOf(point);
    const software = flattened(DATA.shared[run.software]);
    return new Map([...settingsOf(run), ...presetSettings(point, points), ...software, ["notes", run.basis === "published" ? notesOf(run) || "none" : null]]);
  });
  const keys = distinct(sides.flatMap((side) => [...side.keys()]));
  return keys.filter((key) => !IMPLIED.test(key)).map((key) => {
    const values = sides.map((side, place) => (side.get(key) == null && (points[place].basis !== "measured" || key === "notes") ? null : settingText(side.get(key))));
    return [key, values];
  }).filter(([, values]) => distinct(values.filter((value) => value != null)).length > 1);
}

const MAX_COLUMNS = 10;

function differenceTable(points, by) {
  const compared = onceEach(ownFirst(points).filter((point) => !isComputed(point)), by);
  if (compared.length < 2) return null;
  const first = compared.slice(0, MAX_COLUMNS);
  const rows = differences(first);
  const columns = first.map((point, place) => ({
    title: clipped(point.label, 60),
    cell: ([, values]) => (values[place] == null ? el("span.muted", UNSTATED) : clipped(values[place], 120)),
  }));
  const notes = present([
    rows.length ? "A gap between these results may come from these as well." : "No other stated setting differs.",
    first.some((point) => point.basis !== "measured") && "Published and imported results state only some settings, and the rest may differ too.",
    compared.length > MAX_COLUMNS && `Only the first ${MAX_COLUMNS} results are compared.`,
  ]);
  return el("section.box.stack.tight", { id: "differences" }, el("h3", "Other settings that differ"), el("p.note.muted", notes.join(" ")),
    rows.length > 0 && table([{ title: "Setting", cell: ([key]) => el("code", key) }, ...columns], rows, "Other settings that differ"));
}
