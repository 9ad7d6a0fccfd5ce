// The inspector: a box's value and gradients as a table or a heat map, its formulas, and its line of source.

const LARGEST_TABLE = 48; // Entries, beyond which an array starts as a heat map.
const switched = new Set(); // The arrays that the reader wants the other way.
let chosen = null;

function element(name, text = "", className = "") {
  return Object.assign(document.createElement(name), { textContent: text, className });
}

function button(text, key, action) {
  const made = element("button", text);
  made.dataset.key = key;
  made.onclick = action;
  return made;
}

function tableOf(quantity) {
  const table = element("table"), holder = element("div", "", "entries");
  table.insertRow().append(element("th"), ...quantity.table[0].map((_, j) => element("th", j)));
  quantity.table.forEach((row, i) => {
    const start = element("th", quantity.table.length > 1 ? i : "");
    table.insertRow().append(start, ...row.map((x) => element("td", number(x, 3))));
  });
  holder.tabIndex = 0;
  holder.append(table);
  return [holder];
}

function heatMapOf(quantity) {
  const { table } = quantity, colours = getComputedStyle(document.documentElement);
  const largest = Math.max(0, ...table.flat().filter(Number.isFinite).map(Math.abs));
  const canvas = Object.assign(element("canvas"), { width: table[0].length, height: table.length });
  canvas.style.aspectRatio = Math.max(1, Math.min(canvas.width / canvas.height, 10));
  const context = canvas.getContext("2d");
  table.forEach((row, i) => row.forEach((x, j) => {
    context.fillStyle = colours.getPropertyValue(Number.isFinite(x) ? (x < 0 ? "--value" : "--local") : "--fault");
    context.globalAlpha = Number.isFinite(x) ? Math.abs(x) / (largest || 1) : 1;
    context.fillRect(j, i, 1, 1);
  }));
  const scale = `Blue is ${number(-largest, 3)} and orange ${number(largest, 3)}${quantity.faults ? "; pink is not finite" : ""}.`;
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", `Heat map. ${scale}`);
  return [canvas, element("p", scale, "faint")];
}

function arrayView(index) {
  const quantity = quantities[index], kept = quantity.table.flat().length;
  if (quantity.size <= 1) return [element("p", quantity.size ? number(numberIn(index), 7) : "It has no entries.", "value")];
  const parts = quantity.isListed ? [] : [element("p", figure({ figure: index }), "value")];
  if (!kept) return [...parts, element("p", "The page has no room for its entries.", "faint")];
  if (kept < quantity.size) {
    parts.push(element("p", `Each cell is the mean of a block of its ${count(quantity.size)} entries.`, "faint"));
  } else if (quantity.shape.length > 2) {
    parts.push(element("p", "The columns are its last axis, and the rows all the others.", "faint"));
  }
  const isTable = kept <= LARGEST_TABLE !== switched.has(index);
  const flip = button(isTable ? "Heat map" : "Table", `flip${index}`, () => {
    if (!switched.delete(index)) switched.add(index);
    inspect();
  });
  return [...parts, ...(isTable ? tableOf(quantity) : heatMapOf(quantity)), flip];
}

function notYet(ids) {
  const last = steps.findLastIndex((step) => step.shows.some((id) => ids.includes(id)));
  return [element("p", "Not computed yet.", "faint"), button("Go to its step", `go${ids[0]}`, () => goTo(last))];
}

function partsOf(box) {
  const parts = [element("h2", box.statement)];
  const facts = [box.remark.replace(/:$/, ""), box.shape].filter(Boolean).join("; ");
  if (facts) parts.push(element("p", facts, "faint"));
  if (box.inside !== null) {
    parts.push(button(opened.has(box.id) ? "Close this box" : "Open this box", "open", () => toggleBox(box)));
  } else if (box.isFolded) {
    parts.push(element("p", "The page has no room for what is folded into this box.", "faint"));
  }
  parts.push(element("h3", "Value"), ...(waiting.has(box.valueCell) ? notYet([box.valueCell]) : arrayView(box.value)));
  const isPending = ({ cells }) => cells.some((id) => waiting.has(id) || id in unfinished);
  for (const gradient of box.gradients) {
    const formula = gradient.formula && !isPending(gradient) ? ` = ${gradient.formula}` : "";
    parts.push(element("h3", gradient.left + formula));
    parts.push(...(isPending(gradient) ? notYet(gradient.cells) : arrayView(gradient.quantity)));
  }
  if (box.rules.length && box.gradients.length && !box.gradients.some(isPending)) {
    parts.push(element("h3", "On its wires"), ...box.rules.map((rule) => element("p", written(rule), "local")));
  }
  if (box.source) {
    parts.push(element("h3", box.source.location), ...(box.source.text ? [element("pre", box.source.text)] : []));
  }
  return parts;
}

/** It is made anew, and the focus goes back to the button that had it. */
function inspect() {
  const section = byId("inspector");
  for (const old of stage.querySelectorAll(".chosen")) old.classList.remove("chosen");
  if (section.hidden) return;
  if (!byId(chosen.id)) chosen = content.pictures[0].boxes[0]; // The box around it has been closed.
  byId(chosen.id).classList.add("chosen");
  const hadFocus = section.contains(document.activeElement), key = document.activeElement.dataset?.key;
  section.replaceChildren(...partsOf(chosen));
  if (hadFocus) ([...section.querySelectorAll("button")].find((made) => made.dataset.key === key) ?? section).focus();
}
