// The pictures on the page: the whole graph, and the inside of each box that is open, drawn within that box.

const SVG = "http://www.w3.org/2000/svg";
const insides = [null, ...byId("insides").content.children];
const boxes = new Map(content.pictures.flatMap((picture) => picture.boxes.map((box) => [box.id, box])));
const opened = new Set(); // The ids of boxes.
const firstTexts = new Map(); // What Graphviz drew in each line, and what that says.

const cell = (id) => byId(`a_${id}`);

function svgElement(name, attributes, text = "") {
  const element = document.createElementNS(SVG, name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

function addBadge(element) {
  const { x, y, width } = element.querySelector(".outline").getBBox();
  const badge = svgElement("g", { class: "badge", transform: `translate(${x + width - 4} ${y + 4})` });
  badge.append(svgElement("circle", { r: 12 }), svgElement("text", { y: 6 }, "+"));
  element.append(badge);
}

function prepare(svg, picture) {
  for (const title of svg.querySelectorAll("title")) title.remove();
  for (const node of svg.querySelectorAll(".node")) node.querySelector(":scope > path, :scope > polygon")?.classList.add("outline");
  for (const box of picture.boxes) {
    const element = byId(box.id);
    element.classList.add("box");
    element.setAttribute("tabindex", "0");
    element.setAttribute("role", "button");
    element.setAttribute("aria-label", box.statement);
    element.parentNode.append(element); // Tab goes through them in the order of the computation.
    if (box.inside !== null) addBadge(element);
  }
  for (const [id, line] of Object.entries(picture.lines)) {
    const texts = [...cell(id).querySelectorAll("text")];
    const left = Math.min(...texts.map((text) => text.getBBox().x));
    const right = Math.max(...texts.map((text) => text.getBBox().x + text.getBBox().width));
    const room = cell(id).closest(".node").querySelector(".outline").getBBox().width - 12;
    firstTexts.set(id, { texts, says: written(line), centre: (left + right) / 2, room });
  }
}

/** A line that says something else than at first is centred anew, and squeezed if it has grown too long. */
function writeLine(id, text) {
  const { texts, says, centre, room } = firstTexts.get(id);
  const holder = cell(id).querySelector("a") ?? cell(id);
  if (holder.dataset.says === text || (holder.dataset.says === undefined && text === says)) return;
  holder.dataset.says = text;
  for (const old of holder.querySelectorAll("text")) old.remove();
  if (text === says) return holder.append(...texts);
  const fresh = texts.at(-1).cloneNode();
  fresh.setAttribute("x", centre);
  fresh.setAttribute("text-anchor", "middle");
  fresh.textContent = text;
  holder.append(fresh);
  if (fresh.getBBox().width > room) {
    fresh.setAttribute("textLength", room);
    fresh.setAttribute("lengthAdjust", "spacingAndGlyphs");
  }
}

function openBox(box) {
  const element = byId(box.id), svg = insides[box.inside];
  const { x, y, width, height } = element.querySelector(".outline").getBBox();
  const place = { x: x + 4, y: y + 4, width: width - 8, height: height - 8 };
  for (const [key, value] of Object.entries(place)) svg.setAttribute(key, value);
  element.after(svg);
  element.classList.add("open");
  element.querySelector(".badge text").textContent = "−";
  opened.add(box.id);
  if (!svg.dataset.box) prepare(svg, content.pictures[box.inside]);
  svg.dataset.box = box.id;
  deepest = Math.min(deepest, svg.querySelector(".graph").getScreenCTM().a / view.scale);
}

function closeBox(box) {
  for (const inner of content.pictures[box.inside].boxes) if (opened.has(inner.id)) closeBox(inner);
  const element = byId(box.id);
  insides[box.inside].remove();
  element.classList.remove("open");
  element.querySelector(".badge text").textContent = "+";
  opened.delete(box.id);
}

const shownPictures = () => [0, ...[...opened].map((id) => boxes.get(id).inside)].map((i) => content.pictures[i]);
