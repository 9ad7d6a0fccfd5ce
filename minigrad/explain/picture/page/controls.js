// The buttons, the keys and the panel.

const PANELS = { inspector: null, changes: "what-if", legend: "key" }; // Each with the button that opens it.
const ZOOM = 1.3, PAN = 80, LONGEST_CLICK = 6; // Pixels, for the last two.
let opener = null; // What had the focus before the panel.

function showPanel(name) {
  if (!byId("panel").contains(document.activeElement)) opener = document.activeElement;
  for (const [id, switcher] of Object.entries(PANELS)) {
    byId(id).hidden = id !== name;
    if (switcher) byId(switcher).setAttribute("aria-expanded", id === name);
  }
  byId("panel").hidden = name === null;
  look(view.x, view.y, view.scale);
  inspect();
  (name === null ? opener : byId(name))?.focus({ preventScroll: true });
  byId("panel").scrollTop = 0;
}

function togglePanel(name) {
  showPanel(byId(name).hidden ? name : null);
  const notes = new Set(shownPictures().flatMap((picture) => picture.notes));
  byId("notes").replaceChildren(...[...notes].map((note) => element("li", note)));
  if (!byId("changes").hidden && !whatIf.whyNot && at === 0) goTo(steps.length); // There is nothing to follow yet.
}

const boxAround = (target) => boxes.get(target.closest?.(".box")?.id);

function choose(box) {
  chosen = box;
  showPanel("inspector");
  follow([byId(box.id)]);
}

function keepInView() {
  look(view.x, view.y, view.scale);
  if (byId("inspector").hidden) followStep();
  else follow([byId(chosen.id)]);
}

function actionFor(event) {
  const always = { " ": () => goTo(at + 1), PageDown: () => goTo(at + 1), PageUp: () => goTo(at - 1), Escape: () => showPanel(null) };
  const { target } = event;
  if (target.matches("input, .entries")) return always[event.key]; // Those need the other keys themselves.
  const arrows = { ArrowLeft: [PAN, 0], ArrowRight: [-PAN, 0], ArrowUp: [0, PAN], ArrowDown: [0, -PAN] };
  if (event.shiftKey && event.key in arrows) return () => pan(...arrows[event.key]);
  const focused = boxAround(target), meant = focused ?? (byId("inspector").hidden ? boxes.get(steps[at].box) : chosen);
  return {
    ...always,
    ArrowRight: () => goTo(at + 1),
    ArrowLeft: () => goTo(at - 1),
    Home: () => goTo(0),
    End: () => goTo(steps.length),
    "+": () => zoom(ZOOM),
    "=": () => zoom(ZOOM),
    "-": () => zoom(1 / ZOOM),
    0: fit,
    "?": () => togglePanel("legend"),
    w: () => togglePanel("changes"),
    o: meant && (() => toggleBox(meant)),
    Enter: focused && (() => choose(focused)),
  }[event.key.length === 1 ? event.key.toLowerCase() : event.key];
}

addEventListener("keydown", (event) => {
  const action = event.ctrlKey || event.metaKey || event.altKey ? null : actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});
// Some browsers press the button that has the focus when Space comes up.
addEventListener("keyup", (event) => event.key === " " && event.preventDefault());

let clicked = null; // The first click of two may have moved the picture.
stage.addEventListener("click", (event) => {
  if (dragged > LONGEST_CLICK) return;
  if (event.detail === 2) return clicked && toggleBox(clicked);
  const isBadge = event.target.closest(".badge") !== null;
  const box = boxAround(event.target);
  clicked = isBadge ? null : box;
  if (box) (isBadge ? toggleBox : choose)(box);
});
stage.addEventListener("focusin", ({ target }) => target.matches(":focus-visible") && follow([target]));

byId("back").onclick = () => goTo(at - 1);
byId("next").onclick = () => goTo(at + 1);
byId("position").oninput = ({ target }) => goTo(target.value - 1);
byId("zoom-in").onclick = () => zoom(ZOOM);
byId("zoom-out").onclick = () => zoom(1 / ZOOM);
byId("fit").onclick = fit;
byId("what-if").onclick = () => togglePanel("changes");
byId("key").onclick = () => togglePanel("legend");
byId("close").onclick = () => showPanel(null);
addEventListener("hashchange", restoreFromAddress);

fit();
prepare(sheet, content.pictures[0]);
prepareWhatIf();
restoreFromAddress();
new ResizeObserver(keepInView).observe(stage);
