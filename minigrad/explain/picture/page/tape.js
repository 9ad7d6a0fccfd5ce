// The machine that runs a scalar tape. It knows arithmetic, and no derivative.

/** By its power series, which has no cancellation in this form. */
function erf(x) {
  if (!(Math.abs(x) < 2)) return Math.sign(x) * (1 - erfc(Math.abs(x)));
  let term = x, sum = x;
  for (let n = 1; n < 40; n++) sum += term *= (2 * x * x) / (2 * n + 1);
  return (2 / Math.sqrt(Math.PI)) * Math.exp(-x * x) * sum;
}

/** In the tail, by its continued fraction. */
function erfc(x) {
  if (x < 2) return 1 - erf(x);
  let fraction = x;
  for (let n = 80; n > 0; n--) fraction = x + n / 2 / fraction;
  return Math.exp(-x * x) / (Math.sqrt(Math.PI) * fraction);
}

const INSTRUCTIONS = {
  add: (x, y) => x + y,
  subtract: (x, y) => x - y,
  multiply: (x, y) => x * y,
  divide: (x, y) => x / y,
  less: (x, y) => Number(x < y),
  less_equal: (x, y) => Number(x <= y),
  greater: (x, y) => Number(x > y),
  greater_equal: (x, y) => Number(x >= y),
  equal: (x, y) => Number(x === y),
  not_equal: (x, y) => Number(x !== y),
  and: (x, y) => Number(x !== 0 && y !== 0),
  or: (x, y) => Number(x !== 0 || y !== 0),
  select: (condition, x, y) => (condition !== 0 ? x : y),
  erf,
  erfc,
  exp2: (x) => 2 ** x,
  rint: (x) => (Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x)),
};

/** The number in each place. `inputs` is a map from places to numbers. */
function runTape(tape, inputs) {
  const numbers = new Float64Array(tape.length);
  tape.forEach(([name, ...operands], place) => {
    if (name === "number") numbers[place] = inputs.get(place) ?? Number(operands[0]);
    else numbers[place] = (INSTRUCTIONS[name] ?? Math[name])(...operands.map((at) => numbers[at]));
  });
  return numbers;
}
