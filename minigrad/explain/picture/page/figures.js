// Numbers as text. `figures.py` writes them in the same way, for the values that the picture was drawn with.

const DIGITS = 4, MOST_DIGITS = 12, ARRAY_DIGITS = 3, TYPED_DIGITS = 7, IN_A_LINE = 3;

const quantities = content.quantities.map((quantity) => ({
  ...quantity,
  low: Number(quantity.low),
  high: Number(quantity.high),
  table: quantity.table.map((row) => row.map(Number)),
}));

function number(x, digits = DIGITS) {
  if (!Number.isFinite(x)) return Number.isNaN(x) ? "NaN" : x > 0 ? "∞" : "−∞";
  if (Number(x.toPrecision(TYPED_DIGITS)) === x) digits = Math.max(digits, TYPED_DIGITS);
  const size = Math.abs(x);
  if (x !== 0 && (size < 1e-4 || size >= 1e7)) {
    return Number(x.toPrecision(digits)).toExponential().replace("+", "").replaceAll("-", "−");
  }
  return String(Number(x.toPrecision(Math.max(digits, String(Math.trunc(size)).length)))).replace("-", "−");
}

const asPrinted = (x, digits) => Number(number(x, digits).replaceAll("−", "-").replace("∞", "Infinity"));
const numberIn = (index) => quantities[index].table[0][0];
const count = (n) => n.toLocaleString("en");

function rowsOf(quantity) {
  const table = quantity.table.map((row) => row.map((x) => number(x, ARRAY_DIGITS)));
  let rows = table.map((row) => `[${row.join(", ")}]`);
  if (table.length === 1) {
    rows = [];
    for (let i = 0; i < table[0].length; i += IN_A_LINE) rows.push(table[0].slice(i, i + IN_A_LINE).join(", "));
  }
  return `[${rows.join(",\n")}]`.split("\n");
}

function figure({ figure: index, digits = DIGITS, row = null }) {
  const quantity = quantities[index];
  if (quantity.size === 1) return number(numberIn(index), digits);
  if (quantity.isListed) return row === null ? rowsOf(quantity).join(" ") : rowsOf(quantity)[row];
  if (quantity.faults) return `${count(quantity.faults)} of ${count(quantity.size)} not finite`;
  const low = number(quantity.low, ARRAY_DIGITS), high = number(quantity.high, ARRAY_DIGITS);
  if (low !== high) return `from ${low} to ${high}`;
  return quantity.low === quantity.high ? `all ${low}` : `all about ${low}`;
}

function roundsTo(x, total) {
  const mantissa = number(total).split("e")[0].replace(".", "").replace(/^[−0]+/, "");
  return Number.isFinite(x) && Number(x.toPrecision(Math.max(mantissa.length, DIGITS))) === asPrinted(total);
}

function products({ terms, total, times }) {
  const pairs = terms.map((term) => term.map(numberIn));
  const factor = (x, digits, isFirst) => (x < 0 && !isFirst ? `(${number(x, digits)})` : number(x, digits));
  const text = (digits) =>
    pairs.map(([g, local], i) => factor(g, digits, i === 0) + times + factor(local, digits, false)).join(" + ");
  if (total === null) return text(DIGITS);
  for (let digits = DIGITS; digits <= MOST_DIGITS; digits++) {
    const printed = pairs.reduce((sum, [g, local]) => sum + asPrinted(g, digits) * asPrinted(local, digits), 0);
    if (roundsTo(printed, numberIn(total))) return `${text(digits)} = `;
  }
  return "";
}

function written(line) {
  return line.map((part) => (typeof part === "string" ? part : "terms" in part ? products(part) : figure(part))).join("");
}

function setEntries(quantity, entries) {
  const columns = quantity.table[0]?.length ?? 0;
  quantity.table = quantity.table.map((_, i) => entries.slice(i * columns, (i + 1) * columns));
  quantity.low = Math.min(...entries);
  quantity.high = Math.max(...entries);
  quantity.faults = entries.filter((x) => !Number.isFinite(x)).length;
}
