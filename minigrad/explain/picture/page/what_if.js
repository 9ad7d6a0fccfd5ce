// What if: the inputs can be changed, and the tape computes every value and gradient again.

const NUDGE = 0.001;
const { whatIf } = content;
const knobs = (whatIf.inputs ?? []).flatMap(({ names, values, places, gradient }) =>
  names.map((name, i) => ({ name, place: places[i], gradient: gradient?.[i], first: Number(values[i]), value: Number(values[i]) })),
);

const compute = () => runTape(whatIf.tape, new Map(knobs.map((knob) => [knob.place, knob.value])));
const resultIn = (numbers) => whatIf.result.places.reduce((sum, place) => sum + numbers[place], 0);

/** As people type it: with a point or a comma, and either minus sign. NaN if it is no number. */
function numberTyped(field) {
  const text = field.value.trim().replace("−", "-").replace(",", ".");
  const x = text === "" ? NaN : Number(text);
  field.setAttribute("aria-invalid", !Number.isFinite(x));
  return Number.isFinite(x) ? x : NaN;
}

/** Make a change and show all that follows. `describe` is told the result before and after it. */
function change(action, describe, typedIn = null) {
  const before = compute();
  action(before);
  const after = compute();
  whatIf.quantities.forEach((places, i) => setEntries(quantities[i], places.map((place) => after[place])));
  for (const knob of knobs.filter((knob) => knob.field !== typedIn)) {
    knob.field.value = Number(knob.value.toPrecision(10));
    knob.field.removeAttribute("aria-invalid");
  }
  const isOutOfRange = quantities.some((quantity) => quantity.faults);
  const caveat = isOutOfRange ? " Some numbers are not finite here. If they overflowed, Python’s stable forms may do better." : "";
  byId("outcome").textContent = describe(resultIn(before), resultIn(after), before) + caveat;
  redraw();
}

const sayResult = (_, after) => `${whatIf.result.name} = ${number(after, 7)}.`;

function nudge(knob) {
  const { name } = whatIf.result;
  change(() => (knob.value += NUDGE), (before, after, numbers) => {
    const moved = Number((after - before).toPrecision(DIGITS)), slope = numbers[knob.gradient];
    const predicted = `∂${name}/∂${knob.name} × ${NUDGE} = ${number(slope)} × ${NUDGE} = ${number(asPrinted(slope) / 1000)}`;
    return `${knob.name} went up by ${NUDGE}, and ${name} moved by ${number(moved)}, to ${number(after, 7)}. The gradient said ${predicted}.`;
  });
}

function descend() {
  const rate = numberTyped(byId("rate"));
  if (Number.isNaN(rate)) {
    byId("outcome").textContent = "The rate must be a number.";
    return;
  }
  const move = (numbers) => {
    for (const knob of knobs) if (knob.gradient !== undefined) knob.value -= rate * numbers[knob.gradient];
  };
  change(move, (before, after) =>
    `Each parameter moved by ${number(-rate)} times its gradient, and ${whatIf.result.name} went from ${number(before, 7)} to ${number(after, 7)}.`,
  );
}

function addKnob(knob, i) {
  const row = element("div", "", "knob"), label = element("label", knob.name);
  knob.field = Object.assign(element("input"), { id: `knob${i}`, value: Number(knob.value.toPrecision(10)), autocomplete: "off" });
  label.htmlFor = knob.field.id;
  knob.field.oninput = () => {
    const x = numberTyped(knob.field);
    if (!Number.isNaN(x)) change(() => (knob.value = x), sayResult, knob.field);
  };
  const more = button(`+${NUDGE}`, "nudge", () => nudge(knob));
  more.setAttribute("aria-label", `Nudge ${knob.name} by ${NUDGE}`);
  more.classList.toggle("waiting", knob.gradient === undefined); // Data has no gradient to compare the move with.
  row.append(label, knob.field, more);
  byId("inputs").append(row);
}

function prepareWhatIf() {
  byId("why-not").hidden = !whatIf.whyNot;
  byId("why-not").textContent = whatIf.whyNot ?? "";
  byId("knobs").hidden = Boolean(whatIf.whyNot);
  knobs.forEach(addKnob);
  byId("fixed").textContent = (whatIf.fixed ?? []).join(" ");
  byId("outcome").textContent = "Change an input, and every value and gradient follows.";
  byId("descend").onclick = descend;
  byId("reset").onclick = () => change(() => knobs.forEach((knob) => (knob.value = knob.first)), sayResult);
}
