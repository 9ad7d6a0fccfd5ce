// Zooming and panning. The view is the picture's viewBox: `x` and `y` are its centre, `scale` its pixels to a point.

const byId = (id) => document.getElementById(id);
const stage = byId("stage");
const sheet = stage.querySelector("svg");
const SMALLEST_FONT = 16; // Points.
const LEGIBLE = Math.max(12, Math.min(innerWidth / 120, 16)) / SMALLEST_FONT;
const MARGIN = 14; // Pixels.
const whole = (({ x, y, width, height }) => ({ x, y, width, height }))(sheet.viewBox.baseVal);
const view = { x: 0, y: 0, scale: 1, isUsers: false, picture: sheet };
let deepest = 1; // The smallest factor that the inside of a box has been drawn with.

function scaleFor(area) {
  return Math.min((stage.clientWidth - 2 * MARGIN) / area.width, (stage.clientHeight - 2 * MARGIN) / area.height);
}

function look(x, y, scale) {
  view.scale = Math.max(Math.min(scaleFor(whole), LEGIBLE) / 2, Math.min(scale, 8 / deepest));
  view.x = Math.max(whole.x, Math.min(x, whole.x + whole.width));
  view.y = Math.max(whole.y, Math.min(y, whole.y + whole.height));
  const width = stage.clientWidth / view.scale, height = stage.clientHeight / view.scale;
  sheet.setAttribute("viewBox", `${view.x - width / 2} ${view.y - height / 2} ${width} ${height}`);
}

function lookAt(area, scale) {
  look(area.x + area.width / 2, area.y + area.height / 2, scale);
}

function fit() {
  view.isUsers = false;
  lookAt(whole, Math.min(scaleFor(whole), 2));
}

/** What some elements cover, in the points of the whole picture. */
function areaOf(elements) {
  const frame = stage.getBoundingClientRect();
  const rectangles = elements.map((element) => element.getBoundingClientRect());
  const [left, top] = ["left", "top"].map((side) => Math.min(...rectangles.map((r) => r[side])));
  const [right, bottom] = ["right", "bottom"].map((side) => Math.max(...rectangles.map((r) => r[side])));
  return {
    x: view.x + (left - frame.left - frame.width / 2) / view.scale,
    y: view.y + (top - frame.top - frame.height / 2) / view.scale,
    width: (right - left) / view.scale,
    height: (bottom - top) / view.scale,
  };
}

/** The least move of the view that brings an area into it. */
function bringIn(area, scale) {
  const nearest = (centre, start, length, pixels) => {
    const half = (pixels / 2 - MARGIN) / scale;
    return length > 2 * half ? start + length / 2 : Math.max(start + length - half, Math.min(centre, start + half));
  };
  // It starts from where no more of the view than need be is beyond the edge of the picture.
  const within = (centre, start, length, pixels) => {
    const half = Math.min(pixels / 2 / scale, length / 2);
    return Math.max(start + half, Math.min(centre, start + length - half));
  };
  const x = within(view.x, whole.x, whole.width, stage.clientWidth), y = within(view.y, whole.y, whole.height, stage.clientHeight);
  look(nearest(x, area.x, area.width, stage.clientWidth), nearest(y, area.y, area.height, stage.clientHeight), scale);
}

/** Keep the first element in view and legible, with as many of the others and of their picture as there is room for. */
function follow(elements) {
  const picture = elements[0].closest("svg");
  const factor = Math.abs(elements[0].getScreenCTM().a) / view.scale;
  const surroundings = picture === sheet ? whole : areaOf([picture.querySelector(".graph")]);
  const first = areaOf(elements.slice(0, 1)), all = areaOf(elements);
  const wanted = view.isUsers && view.picture === picture ? view.scale : Math.min(scaleFor(surroundings), 2 / factor);
  const scale = Math.min(Math.max(wanted, LEGIBLE / factor), scaleFor(first));
  view.picture = picture;
  if (!view.isUsers && scale <= scaleFor(surroundings)) return lookAt(surroundings, scale);
  if (scale <= scaleFor(all)) return bringIn(all, scale);
  lookAt(all, scale);
  bringIn(first, scale);
}

function zoom(by, clientX, clientY) {
  const frame = stage.getBoundingClientRect();
  const dx = clientX === undefined ? 0 : clientX - frame.left - frame.width / 2;
  const dy = clientY === undefined ? 0 : clientY - frame.top - frame.height / 2;
  const x = view.x + dx / view.scale, y = view.y + dy / view.scale;
  look(view.x, view.y, view.scale * by);
  look(x - dx / view.scale, y - dy / view.scale, view.scale);
  view.isUsers = true;
}

function pan(dx, dy) {
  look(view.x - dx / view.scale, view.y - dy / view.scale, view.scale);
  view.isUsers = true;
}

const pointers = new Map();
let dragged = 0; // Pixels since the first pointer went down. A drag is no click.

stage.addEventListener("pointerdown", (event) => {
  if (!pointers.size) dragged = 0;
  pointers.set(event.pointerId, { x: event.clientX, y: event.clientY });
});

addEventListener("pointermove", (event) => {
  const before = pointers.get(event.pointerId);
  if (!before) return;
  const now = { x: event.clientX, y: event.clientY };
  const other = [...pointers.values()].find((pointer) => pointer !== before);
  const gap = (pointer) => Math.max(Math.hypot(pointer.x - other.x, pointer.y - other.y), 1);
  dragged += Math.hypot(now.x - before.x, now.y - before.y);
  pan((now.x - before.x) / pointers.size, (now.y - before.y) / pointers.size);
  if (other) zoom(gap(now) / gap(before), (now.x + other.x) / 2, (now.y + other.y) / 2);
  pointers.set(event.pointerId, now);
});

for (const type of ["pointerup", "pointercancel"]) addEventListener(type, (event) => pointers.delete(event.pointerId));

stage.addEventListener("wheel", (event) => {
  event.preventDefault();
  // A pinch on a trackpad comes as small turns of the wheel, with the control key.
  const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 5 : 1);
  zoom(Math.exp(-Math.max(-200, Math.min(pixels, 200)) / 400), event.clientX, event.clientY);
  if (event.deltaX) pan(-event.deltaX, 0);
}, { passive: false });
