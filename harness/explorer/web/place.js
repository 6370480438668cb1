// Keeps the user's place while the page is drawn again, and from a view to the next and back.

const places = new Map();  // by address
const sideways = () => [...document.querySelectorAll("main .scroll")];

const currentPlace = () => ({
  top: scrollY, focus: document.activeElement.id, lefts: new Map(sideways().map((box) => [box.ariaLabel, box.scrollLeft])),
});

function restorePlace({ top, focus, lefts }) {
  for (const box of sideways()) box.scrollLeft = lefts.get(box.ariaLabel) ?? 0;
  byId(focus)?.focus({ preventScroll: true });
  scrollTo(0, top);
}

function moveTo(target, block = "start") {
  if (!target.hasAttribute("tabindex")) target.tabIndex = -1;
  target.focus({ preventScroll: true });
  target.scrollIntoView({ block });
}

// Replaces the children, but the control in use never leaves the document: a list would forget the keys typed so far.
function refill(parent, children) {
  const fresh = el("", children);
  const focused = document.activeElement;
  const twin = parent.contains(focused) && focused.matches("select, [type=text], [type=search]") && fresh.querySelector(`#${focused.id}`);
  if (!twin) return parent.replaceChildren(...fresh.childNodes);
  if (focused.matches("select")) {
    const { value } = twin;
    focused.replaceChildren(...twin.children);
    focused.value = value;
  }
  let [kept, other] = [focused, twin].map((control) => control.closest(".typed") ?? control);
  for (; kept !== parent; [kept, other] = [kept.parentNode, other.parentNode]) {
    const siblings = [...other.parentNode.childNodes];
    for (const old of [...kept.parentNode.childNodes]) if (old !== kept) old.remove();
    kept.before(...siblings.slice(0, siblings.indexOf(other)));
    kept.after(...siblings.slice(siblings.indexOf(other) + 1));
    Object.assign(kept, { onchange: other.onchange, oninput: other.oninput, onsubmit: other.onsubmit });
  }
}
