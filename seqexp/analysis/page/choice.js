
// The data, and what is chosen of it. The address holds the choice, so a reload or a link keeps it.

const data = JSON.parse(byId("data").textContent);
const openable = data.sequences.filter((sequence) => sequence.trace);
const FEWEST_STEPS = 8;
const INPUT_ROWS = 4;

const chosen = {
  sequence: openable.slice(0, 12).reduce((longest, one) => (one.length > longest.length ? one : longest)),
  layer: data.clustered.layer,
  gate: data.clustered.gates.includes(data.keepGate) ? data.keepGate : data.clustered.gates[0],
  colouring: "cluster",
  count: data.clusterings[0].count, // the one in clusters.csv
  cluster: -1, // the one that is listed
  row: 0, // of the heat maps: the unit is units()[row]
  inputs: 0, // the first of those that are drawn
  fitted: false, // whether the scales are the chosen sequence's own
  zoom: 0, // from 0 for all steps to 100 for the fewest
  along: 0, // from 0 for the first steps to 1000 for the last
};
const units = () => data.units[chosen.layer];
const gates = () => data.gates[chosen.layer];
// Another layer may have another cell, with other gates.
const gateIn = (layer) => (data.gates[layer].includes(chosen.gate) ? chosen.gate : data.gates[layer][0]);
const counts = data.clusterings.map(({ count }) => count).sort((a, b) => a - b);
const clustering = () => data.clusterings.find(({ count }) => count === chosen.count);
const clusterOf = (sequence) => sequence.clusters[data.clusterings.indexOf(clustering())];
const firstInputs = data.level ? [] : [...data.features.keys()].filter((at) => at % INPUT_ROWS === 0);

// The traces that the axes and the colours span: all by default, so that sequences can be compared.
const scaledTraces = () => (chosen.fitted ? [chosen.sequence] : openable).map(({ trace }) => trace);

// The chosen sequence's trace, cut to the steps in view. `from` is the first of them in the whole trace.
function inView() {
  const { first, steps: all, times, tokens, resets } = chosen.sequence.trace;
  const steps = Math.round(all * Math.min(FEWEST_STEPS / all, 1) ** (chosen.zoom / 100));
  const from = Math.round(((all - steps) * chosen.along) / 1000), cut = (list) => list?.slice(from, from + steps);
  const within = resets.map((step) => step - from).filter((step) => step >= 0 && step < steps);
  return { from, steps, cut, first: first + from, times: cut(times), tokens: cut(tokens), resets: within };
}

// The values in view of a gate in the chosen layer, and the range that the colours span at any zoom.
function gateValues(gate) {
  const name = `${chosen.layer}/${gate}`, all = unpack(chosen.sequence.trace.gates[name]), { from, steps } = inView();
  const [low, high] = packedExtent(scaledTraces().map((trace) => trace.gates[name])), reach = Math.max(-low, high) || 1;
  const values = all.subarray(from * units().length, (from + steps) * units().length);
  return { values, range: Object.hasOwn(data.ranges, gate) ? data.ranges[gate] : [low < 0 ? -reach : 0, reach] };
}

const ofRow = (values, row) => values.filter((_, at) => at % units().length === row);

// The unit whose chosen gate moves most in the chosen sequence: a telling one to begin with.
function liveliestRow(layer) {
  const values = unpack(chosen.sequence.trace.gates[`${layer}/${gateIn(layer)}`]), rows = data.units[layer].length;
  const moved = new Float64Array(rows);
  values.forEach((value, at) => (moved[at % rows] += Math.abs(value - values[at - rows]) || 0));
  return moved.indexOf(extent(moved)[1]);
}

function remember() {
  const { sequence, row, ...rest } = chosen, address = new URL(location);
  address.hash = new URLSearchParams({ sequence: sequence.id, unit: units()[row].unit, ...rest });
  history.replaceState(null, "", address);
}

// The address may be that of another analysis, so only what this one has is taken.
function recall() {
  const given = new URLSearchParams(location.hash.slice(1)), upTo = (count) => [...Array(count).keys()];
  const among = (key, options, nameOf = String) => options.find((option) => nameOf(option) === given.get(key));
  const known = { layer: Object.keys(data.units), gate: Object.values(data.gates).flat(), colouring: ["cluster", "label"],
    count: counts, inputs: firstInputs, fitted: [false, true], zoom: upTo(101), along: upTo(1001) };
  for (const [key, options] of Object.entries(known)) chosen[key] = among(key, options) ?? chosen[key];
  chosen.gate = gateIn(chosen.layer);
  chosen.cluster = among("cluster", upTo(chosen.count)) ?? -1;
  chosen.sequence = among("sequence", openable, ({ id }) => id) ?? chosen.sequence;
  chosen.row = among("unit", upTo(units().length), (row) => String(units()[row].unit)) ?? liveliestRow(chosen.layer);
  return chosen;
}
