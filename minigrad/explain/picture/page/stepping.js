// The steps of both passes, with those of the open boxes among them. Nothing shows before its step.

let steps = [];
let at = 0;
let waiting = new Set(); // The ids of what has not been shown yet.
let unfinished = {}; // The lines of gradients whose terms are still arriving.

/** The steps of one pass through a picture. Those inside an open box come before its own. */
function passOf(picture, stepsOf) {
  const entered = new Set();
  return stepsOf(picture).flatMap((step) => {
    if (!opened.has(step.box)) return [step];
    const inner = entered.has(step.box) ? [] : passOf(content.pictures[boxes.get(step.box).inside], stepsOf);
    entered.add(step.box);
    return step.is_for_a_closed_box ? inner : [...inner, step];
  });
}

function listSteps() {
  const [first] = content.pictures;
  const backward = first.backward.flatMap((_, i) => passOf(first, (picture) => picture.backward[i]));
  for (const step of backward) step.isBackward = true;
  steps = [...passOf(first, (picture) => picture.forward), ...backward];
  byId("position").max = steps.length;
}

/** The edges of a wire are drawn before and after its label. */
function elementsOf(id) {
  return [byId(id), byId(`${id}-before`), byId(`${id}-after`)].filter(Boolean);
}

/** The first box whose value is not finite, if the last one's is not. "What if" may have changed which that is. */
function faultIn(picture) {
  const isFaulty = (box) => quantities[box.value].faults > 0;
  return picture.boxes.some((box) => box.isFault) || isFaulty(picture.boxes.at(-1)) ? picture.boxes.find(isFaulty) : undefined;
}

function redraw() {
  const done = steps.slice(0, at + 1), step = steps[at];
  waiting = new Set(steps.slice(at + 1).flatMap((later) => later.shows));
  unfinished = {};
  for (const earlier of done) {
    for (const id of earlier.shows) {
      waiting.delete(id);
      delete unfinished[id];
    }
    Object.assign(unfinished, earlier.writes);
  }
  for (const picture of shownPictures()) {
    for (const [id, line] of Object.entries(picture.lines)) {
      cell(id).classList.toggle("waiting", waiting.has(id));
      cell(id).closest(".node:not(.box)")?.classList.toggle("blank", waiting.has(id));
      writeLine(id, written(unfinished[id] ?? line));
    }
    const fault = faultIn(picture);
    for (const box of picture.boxes) {
      const isMarked = box === fault && !waiting.has(box.valueCell);
      byId(box.id).classList.toggle("marked", isMarked);
      if (!box.isFault) continue;
      byId(box.id).classList.toggle("unmarked", !isMarked);
      cell(`${box.id}-0`).classList.toggle("waiting", !isMarked);
    }
  }
  for (const element of stage.querySelectorAll(".lit")) element.classList.remove("lit", "current");
  for (const element of step.lit.flatMap(elementsOf)) element.classList.add("lit");
  if (step.box) byId(step.lit[0]).classList.add("current");
  stage.classList.toggle("backward", Boolean(step.isBackward));
  const isAtFault = step.box && !step.isBackward && byId(step.box).classList.contains("marked");
  byId("caption").textContent = written(step.caption) + (isAtFault ? " This is the first value that is not finite." : "");
  byId("count").textContent = `${at + 1} / ${steps.length}`;
  byId("position").value = at + 1;
  byId("back").setAttribute("aria-disabled", at === 0);
  byId("next").setAttribute("aria-disabled", at === steps.length - 1);
  inspect();
}

function followStep() {
  follow(steps[at].lit.map(byId));
}

function goTo(position) {
  at = Math.max(0, Math.min(position, steps.length - 1));
  redraw();
  followStep();
  // A frame in a notebook has no address of its own.
  if (location.protocol !== "about:") history.replaceState(null, "", `#${[at + 1, ...opened].join(",")}`);
}

function toggleBox(box) {
  if (box.inside === null) return;
  const before = steps.slice(0, at + 1).reverse();
  if (opened.has(box.id)) closeBox(box);
  else openBox(box);
  listSteps();
  const own = steps.findIndex((step) => step.box === box.id);
  const position = steps.indexOf(before.find((step) => steps.includes(step)));
  goTo(position < 0 ? own : position);
  view.isUsers = false;
  const inner = opened.has(box.id) ? content.pictures[box.inside].boxes.at(-1) : box;
  follow([byId(inner.id)]);
}

function restoreFromAddress() {
  const [position, ...ids] = location.hash.slice(1).split(",");
  for (const box of content.pictures[0].boxes) if (opened.has(box.id)) closeBox(box);
  for (const id of ids) if (boxes.get(id)?.inside && byId(id)) openBox(boxes.get(id));
  listSteps();
  goTo((parseInt(position) || 1) - 1);
}
