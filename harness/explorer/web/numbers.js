// Fields for a typed number. A browser's own drops what it cannot read, and so turns 3,50 into 350.

// { value }, where a blank is null, or { problem }. `unit` may be typed too, before or after.
function readNumber(typed, { unit, least, most, optional }) {
  const text = typed.trim().toLowerCase().replace(unit, "").trim();
  if (!typed.trim()) return optional ? { value: null } : { problem: "Type a number." };
  if (/^[1-9]\d{0,2}(,\d{3})+(\.\d*)?$/.test(text)) return { problem: `Type ${text.replaceAll(",", "")}, or use a point for decimals.` };
  if (!/^(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/.test(text)) return { problem: "Type a number above 0, such as 3.50." };
  const value = Number(text.replace(",", "."));
  return value >= least && value <= most ? { value } : { problem: `Type a number from ${least} to ${WHOLE.format(most)}.` };
}

// onread(value, text) follows each key. What cannot be read gives back the value from before the typing began,
// since the keys on the way to it were not meant either.
function numberInput({ value, text = value, rules, onread, ...attributes }) {
  const problem = el("small.problem", { id: `${attributes.id}-problem`, role: "alert" });
  let [current, before] = [value, value];
  const read = () => {
    const reading = readNumber(input.value, rules);
    input.setCustomValidity(reading.problem ?? "");
    problem.textContent = reading.problem ? `Not used. ${reading.problem}${before == null ? "" : ` It stays ${before}.`}` : "";
    current = reading.problem ? before : reading.value;
  };
  const input = el("input", {
    type: "text", inputmode: "decimal", autocomplete: "off", value: text, "aria-describedby": problem.id, ...attributes,
    onfocus: () => { before = current; },
    oninput: () => { read(); onread(current, input.value); },
  });
  read();
  return el(".typed", input, problem);
}

const numberField = (title, options) => el(".field", el("label", { for: options.id }, title), numberInput(options));
