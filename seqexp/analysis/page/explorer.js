
// The page: a function that draws each part from what is chosen.

const labels = [...new Set(data.sequences.map((sequence) => sequence.label).filter((label) => label !== null))];
labels.sort((a, b) => String(a).localeCompare(String(b), "en", { numeric: true }));
const labelRange = extent(labels);
const graded = !data.classes && labels.every((label) => typeof label === "number");

const visible = (text) => ({ "\n": "↵", "\t": "⇥" })[text] ?? text;

function choose(changes) {
  Object.assign(chosen, changes);
  const focused = document.activeElement.closest(".switch, #members");
  drawMetrics();
  drawControls();
  drawMap();
  drawMembers();
  focused?.querySelector('[aria-pressed="true"]')?.focus({ preventScroll: true });
  drawDetail();
  drawMemory();
  remember();
}

function describe(sequence) {
  const { length, label } = sequence, cluster = clusterOf(sequence);
  return [`${length.toLocaleString("en")} steps`, `cluster ${cluster}`, ...(label === null ? [] : [`label ${label}`])].join(" · ");
}

function drawHeader() {
  document.title = `${data.name} · seqexp explorer`;
  byId("name").textContent = data.name;
  byId("facts").append(...[...data.facts, `run ${data.run.slice(0, 8)}`].map((fact) => make("span", {}, fact)));
  byId("notes").append(...data.notes.map((note) => make("li", {}, note)));
  byId("sampling").hidden = !data.sampling.length;
  byId("sampling").textContent = data.sampling.length ? `Sampled: ${data.sampling.join(" ")}` : "";
  const { pool, layer, gates, variances } = data.clustered;
  const names = gates.join(", "), explained = Math.round(100 * (variances[0] + variances[1]));
  const features = {
    last: `the gates of ${layer} at the last step (${names})`,
    mean: `the mean gates of ${layer} (${names})`,
    profile: `the mean gates of ${layer} (${names}) and the correlations between its units`,
  };
  byId("map-caption").textContent = `Each point is a sequence, described by ${features[pool]}.`
    + ` The two principal components explain ${explained}% of the variance, and share one scale.`;
  byId("framed").hidden = top === self; // MLflow's frame gets a new address each time, and may store nothing
}

function drawMetrics() {
  const titles = { count: "clusters", silhouette: "silhouette", stability: "stability", ari: "ARI with labels", baseline_ari: "ARI of raw-data baseline" };
  byId("metrics").replaceChildren();
  for (const [key, title] of Object.entries(titles)) {
    const value = clustering().metrics[`clusters/${key}`];
    if (value === undefined) continue;
    byId("metrics").append(make("div", {}, make("dt", {}, title), make("dd", {}, value.toFixed(key === "count" ? 0 : 2))));
  }
}

function drawControls() {
  const buttons = (key, names, alsoChosen = {}) => byId(key).replaceChildren(...names.map((name) => {
    const button = make("button", { "aria-pressed": name === chosen[key] }, name);
    button.onclick = () => choose({ [key]: name, ...alsoChosen });
    return button;
  }));
  buttons("gate", gates());
  buttons("colouring", ["cluster", "label"]);
  byId("colouring").hidden = !labels.length;
  buttons("count", counts, { cluster: -1 }); // another count numbers its clusters anew
  byId("counts").hidden = counts.length < 2;
  const clusters = clustering().sizes.map((size, cluster) => new Option(`${cluster} (${size.toLocaleString("en")})`, cluster));
  byId("cluster").replaceChildren(new Option("none", -1), ...clusters);
  const numbers = units().map(({ unit }) => unit).sort((a, b) => a - b);
  byId("unit").replaceChildren(...numbers.map((unit) => new Option(unit, unit)));
  byId("unit").value = units()[chosen.row].unit;
  byId("layer").value = chosen.layer;
  byId("sequence").selectedIndex = openable.indexOf(chosen.sequence);
  for (const key of ["cluster", "inputs", "zoom", "along"]) byId(key).value = chosen[key];
  byId("fitted").checked = chosen.fitted;
  byId("along").disabled = !chosen.zoom;
}

function buildControls() {
  byId("sequence").append(...openable.map(({ id }) => new Option(id)));
  byId("layer").append(...Object.keys(data.units).map((layer) => new Option(layer)));
  byId("sequence").onchange = ({ target }) => choose({ sequence: openable[target.selectedIndex] });
  byId("layer").onchange = ({ target }) => choose({ layer: target.value, gate: gateIn(target.value), row: liveliestRow(target.value) });
  byId("unit").onchange = ({ target }) => choose({ row: units().findIndex(({ unit }) => unit === +target.value) });
  for (const key of ["cluster", "inputs", "zoom", "along"]) byId(key).oninput = ({ target }) => choose({ [key]: +target.value });
  byId("fitted").onchange = ({ target }) => choose({ fitted: target.checked });
  const inputsFrom = (first) => data.features.slice(first, first + INPUT_ROWS).join(", ");
  byId("inputs").append(...firstInputs.map((first) => new Option(inputsFrom(first), first)));
  byId("paging").hidden = firstInputs.length < 2;
}

function buildMap() {
  const map = byId("map"), spans = [0, 1].map((axis) => extent(data.sequences.map(({ place }) => place[axis])));
  // One scale for both axes, so that a distance means the same in every direction.
  const scale = Math.min(...[340, 280].map((room, axis) => room / (spans[axis][1] - spans[axis][0])), 1e12);
  const fromCentre = (place, axis) => scale * (place[axis] - (spans[axis][0] + spans[axis][1]) / 2);
  const [across, up] = data.clustered.variances.map((part, axis) => `PC${axis + 1} (${Math.round(100 * part)}%)`);
  map.append(
    make("text", { x: 196, y: 314, "text-anchor": "middle" }, across),
    make("text", { transform: "translate(13 154) rotate(-90)", "text-anchor": "middle" }, up),
  );
  const radius = clamp(70 / Math.sqrt(openable.length), 3, 6);
  for (const sequence of [...data.sequences.filter(({ trace }) => !trace), ...openable]) {
    const { place, trace, id } = sequence;
    sequence.at = { cx: 196 + fromCentre(place, 0), cy: 154 - fromCentre(place, 1) };
    sequence.dot = make("circle", { ...sequence.at, r: trace ? radius : 2, class: trace ? "open" : "closed", "data-id": id });
    map.append(sequence.dot);
  }
  map.append(make("circle", { id: "ring", r: radius + 3.5 }));
  const nearest = (event) => {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
    const away = ({ at }) => Math.hypot(at.cx - x, at.cy - y);
    const all = data.sequences;
    return all.find(({ dot }) => dot === event.target) ?? all.reduce((a, b) => (away(b) < away(a) ? b : a));
  };
  map.onclick = (event) => nearest(event).trace && choose({ sequence: nearest(event) });
  map.onmousemove = (event) => {
    const sequence = nearest(event);
    showTip(event, `sequence ${sequence.id}`, describe(sequence), !sequence.trace && "Not in the sample that can be opened");
  };
}

function drawMap() {
  const byLabel = chosen.colouring === "label";
  const labelColour = (label) => {
    if (label === null) return NO_COLOUR;
    return graded ? css(blend(RISING.slice(1), share(label, labelRange))) : category(labels.indexOf(label));
  };
  for (const sequence of data.sequences) {
    const { dot, label } = sequence, cluster = clusterOf(sequence);
    dot.setAttribute("fill", byLabel ? labelColour(label) : category(cluster));
    dot.classList.toggle("aside", ![-1, cluster].includes(chosen.cluster));
  }
  for (const [name, value] of Object.entries(chosen.sequence.at)) byId("ring").setAttribute(name, value);
  const entries = byLabel
    ? (graded ? labelRange : labels).map((label) => [graded ? +label.toPrecision(4) : label, labelColour(label)])
    : clustering().sizes.map((_, cluster) => [cluster, category(cluster)]);
  byId("legend").replaceChildren(
    ...entries.slice(0, 30).map(([name, colour]) => make("span", {}, make("i", { style: `background:${colour}` }), name)),
    entries.length > 30 ? `and ${entries.length - 30} more` : "",
  );
}

function drawMembers() {
  const members = data.sequences.filter((sequence) => clusterOf(sequence) === chosen.cluster);
  const source = clustering() === data.clusterings[0] ? "in clusters.csv" : `which analyze lists with clusters=${chosen.count}`;
  const more = (clustering().sizes[chosen.cluster] ?? 0) - members.length;
  byId("members").hidden = chosen.cluster < 0;
  byId("members").replaceChildren(...members.map((sequence) => {
    const button = make("button", { "aria-pressed": sequence === chosen.sequence, title: describe(sequence) }, sequence.id);
    return Object.assign(button, { disabled: !sequence.trace, onclick: () => choose({ sequence }) });
  }), more ? `and ${more.toLocaleString("en")} more, ${source}` : "");
}

function whereIs(step) {
  const { first, times, tokens, resets } = inView();
  const parts = [`step ${first + step}`, times?.[step], tokens && `“${visible(tokens[step])}”`, resets.includes(step) ? "after a reset" : null];
  return parts.filter((part) => part !== null && part !== undefined).join(" · ");
}

function tellGate(event, gate, values, step, row) {
  const value = values[step * units().length + row];
  showTip(event, `${gate} = ${value.toFixed(3)}`, `${chosen.layer}, unit ${units()[row].unit}`, whereIs(step));
}

// A row of the timeline. `tell(event, step, row)` answers the pointer.
function addRow(name, title, height, tell, axis = "") {
  const { steps } = inView(), canvas = make("canvas", { "data-name": name });
  const heading = make("div", { class: "title", style: `height:${height}px` }, make("div", {}, ...title), axis);
  byId("rows").append(make("div", { class: name === chosen.gate ? "row chosen" : "row" }, heading, canvas));
  const cellAt = ({ clientX, clientY }) => {
    const box = canvas.getBoundingClientRect(), index = (along, count) => clamp(Math.floor(along * count), 0, count - 1);
    return [index((clientX - box.left) / box.width, steps), index((clientY - box.top) / box.height, units().length)];
  };
  const plot = new Plot(canvas, height, steps);
  canvas.onmousemove = (event) => {
    const [step, row] = cellAt(event);
    byId("cursor").hidden = false;
    byId("cursor").style.left = `${canvas.offsetLeft + plot.x(step + 0.5)}px`;
    tell ? tell(event, step, row) : showTip(event, whereIs(step));
  };
  if (gates().includes(name)) canvas.onclick = (event) => choose({ gate: name, row: cellAt(event)[1] });
  return plot;
}

function markEdges(plot) {
  const { first, steps, resets } = inView();
  const edges = [...Array(steps).keys()].filter((step) => step && (first + step) % data.window === 0);
  plot.marks(edges, token("--page"), 1, []); // dark under light, to show on any colour
  plot.marks(edges, "#fff", 1, [4, 4]);
  plot.marks(resets, token("--reset"), 2, []);
}

// A row for each input, with an axis in the data's units.
function drawInputs() {
  const { inputs } = chosen.sequence.trace, count = Math.min(inputs.length, INPUT_ROWS);
  inputs.slice(chosen.inputs, chosen.inputs + count).forEach((packed, row) => {
    const at = chosen.inputs + row, name = data.features[at], values = inView().cut(unpack(packed));
    const range = packedExtent(scaledTraces().map((trace) => trace.inputs[at]));
    // No more digits than the packing keeps.
    const decimals = packed[1] > packed[0] ? clamp(-Math.ceil(Math.log10((packed[1] - packed[0]) / 65534)), 0, 20) : 20;
    const shown = (value) => (Number.isNaN(value) ? "missing" : +value.toFixed(decimals));
    const tell = (event, step) => showTip(event, `${name} = ${shown(values[step])}`, whereIs(step));
    const title = [make("b", { title: name }, name), make("span", {}, "input")];
    const plot = addRow("an input", title, Math.max(Math.round(104 / count), 48), tell, valueAxis(range));
    plot.well();
    markEdges(plot);
    plot.line(values, range, category(row + 1));
  });
}

// Each step's own label, where it has one. Classes stand in alphabetical order.
function drawLabels() {
  chosen.sequence.trace.labels?.forEach((whole, at) => {
    const name = data.targets[at] ?? "label", shown = inView().cut(whole);
    const known = scaledTraces().flatMap((trace) => trace.labels?.[at] ?? []).filter((label) => label !== null);
    const numeric = known.every((label) => typeof label === "number"), classes = numeric ? [] : [...new Set(known)].sort();
    const heights = shown.map((label) => (label === null ? NaN : numeric ? label : classes.indexOf(label)));
    const range = numeric ? extent(known) : [0, classes.length - 1];
    const ends = classes.length > 1 ? [classes.at(-1), classes[0]] : ["", classes[0], ""];
    const tell = (event, step) => showTip(event, `${name} = ${shown[step] ?? "missing"}`, whereIs(step));
    const title = [make("b", { title: name }, name), make("span", {}, "label")];
    const plot = addRow("the labels", title, 44, tell, numeric ? valueAxis(range) : axisOf(ends));
    plot.well();
    plot.line(heights, range, category(at + 5));
  });
}

function drawText({ values, range }) {
  const { tokens, resets, steps } = inView(), text = byId("text");
  text.hidden = false;
  const level = data.level === "char" ? "char" : "word"; // bytes and sub-words stand apart, as words do
  text.className = level;
  text.replaceChildren(...[...ofRow(values, chosen.row)].flatMap((value, step) => {
    const colour = colourOf(value, range), style = `background:${css(colour)};color:${inkOn(colour)}`;
    const span = make("span", { style, class: resets.includes(step) ? "reset" : "" }, visible(tokens[step]));
    span.onmousemove = (event) => tellGate(event, chosen.gate, values, step, chosen.row);
    return level === "word" ? [span, make("wbr")] : [span];
  }));
  const column = (byId("rows").clientWidth - parseFloat(token("--gutter"))) / steps;
  if (level === "word" && column >= 13) addRow("the words", [], 56).labels((step) => tokens[step].slice(0, 12), 1);
  if (level === "char" && column >= 7) addRow("the words", [], 16).letters(tokens.map(visible));
}

function drawDetail() {
  const { first, steps, times, tokens } = inView(), rows = units().length, own = gateValues(chosen.gate);
  const { unit, remembers } = units()[chosen.row];
  const { length, trace } = chosen.sequence, cut = trace.steps < length ? ` · showing the last ${trace.steps}` : "";
  byId("about").textContent = describe(chosen.sequence) + cut + (tokens ? " · coloured by the chosen unit's gate" : "");
  byId("span").textContent = `steps ${first} to ${first + steps - 1}`;
  byId("timeline").style.minHeight = `${byId("rows").offsetHeight}px`; // or the page would scroll while it is empty
  byId("rows").replaceChildren();
  tokens ? drawText(own) : drawInputs();
  drawLabels();

  const tell = (event, step) => tellGate(event, chosen.gate, own.values, step, chosen.row);
  const curve = addRow("the unit", [make("b", {}, `unit ${unit}`), make("span", {}, chosen.gate)], 64, tell, valueAxis(own.range));
  curve.well();
  curve.line(Array(steps).fill((own.range[0] + own.range[1]) / 2), own.range, token("--line"), 1);
  markEdges(curve);
  curve.line(ofRow(own.values, chosen.row), own.range, token("--accent"));

  // Order and height do not depend on the choice, or a click would move the maps under the pointer.
  const height = rows * Math.max(Math.round(120 / rows), 1);
  for (const gate of gates()) {
    const { values, range } = gate === chosen.gate ? own : gateValues(gate);
    const title = [make("b", {}, gate), colourScale(range)];
    const plot = addRow(gate, title, height, (event, step, row) => tellGate(event, gate, values, step, row));
    plot.heat(values, rows, range);
    markEdges(plot);
    if (gate === chosen.gate) plot.outline(chosen.row, rows);
  }
  addRow("the axis", [], 14).labels((step) => String(times?.[step] ?? first + step));
  byId("timeline").style.minHeight = "";
  byId("order").textContent = `Each heat map row is a unit${remembers === undefined ? "" : ", longest memory first"}. Click one to plot it.`;
}

function drawMemory() {
  const all = units(), key = "remembers" in all[0] ? "remembers" : "deviation", timed = key === "remembers";
  const most = Math.max(extent(all.map((unit) => unit[key]))[1], timed ? data.window : 1e-9), left = 44;
  const y = (value) => 112 - (96 * (timed ? Math.log1p(value) / Math.log1p(most) : value / most)), width = (380 - left) / all.length;
  const value = (unit) => (timed
    ? `has a memory timescale of ${unit.remembers.toFixed(1)} steps`
    : `has a standard deviation of ${unit.deviation}`);
  byId("memory-title").textContent = timed ? "Memory timescales (steps, log scale)" : "Standard deviation of each unit";
  byId("bars").replaceChildren(...all.map((unit, row) => {
    const kind = row === chosen.row ? "chosen" : unit.dead ? "dead" : "", from = Math.min(y(unit[key]), 109);
    const bar = make("rect", { x: left + row * width, width: 0.8 * width, y: from, height: 112 - from, class: kind });
    bar.onclick = () => choose({ row });
    bar.onmousemove = (event) => showTip(event, `unit ${unit.unit}`, value(unit), unit.dead && "dead");
    return bar;
  }));
  const ticks = timed ? [0, 1, 10, 100, 1e3, 1e4, 1e5, 1e6].filter((tick) => tick <= most && (!tick || y(tick) < 100)) : [0, most];
  const short = { notation: "compact", maximumSignificantDigits: 2 };
  byId("bars").append(...ticks.map((tick) => make("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, tick.toLocaleString("en", short))));
  if (timed) {
    const level = y(data.window);
    byId("bars").append(
      make("line", { x1: left, x2: 380, y1: level, y2: level }),
      make("text", { x: 380, y: level - 5, "text-anchor": "end" }, `training window: ${data.window} steps`),
    );
  }
  const unit = all[chosen.row];
  byId("unit-facts").textContent = `Over all sequences, unit ${unit.unit} ${unit.dead ? "is dead" : value(unit)}.${saturation(unit)}`;
}

function saturation(unit) {
  const { gate, row } = chosen;
  if (!Object.hasOwn(data.saturated, gate)) return "";
  const [low, high] = data.saturated[gate], here = ofRow(gateValues(gate).values, row);
  const percent = (part) => `${Math.round(100 * part)}%`, inSight = (is) => percent(here.filter(is).length / here.length);
  return ` Its ${gate} is below ${low} on ${percent(unit[`${gate}_low`])} of the steps, and above ${high} on ${percent(unit[`${gate}_high`])}.`
    + ` In the steps shown: ${inSight((value) => value < low)} and ${inSight((value) => value > high)}.`;
}

drawHeader();
buildControls();
buildMap();
onhashchange = () => choose(recall());
choose(recall());
addEventListener("mouseout", () => (byId("tip").hidden = byId("cursor").hidden = true));
let drawnWidth = byId("rows").clientWidth;
new ResizeObserver(() => {
  if (drawnWidth !== (drawnWidth = byId("rows").clientWidth)) requestAnimationFrame(drawDetail);
}).observe(byId("rows"));
