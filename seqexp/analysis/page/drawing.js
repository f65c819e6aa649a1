
"use strict";
// Elements, colours and plots. Text enters the page only as text nodes, never as markup.

const PALETTE = ["#5eead4", "#fbbf24", "#f472b6", "#60a5fa", "#a3e635", "#c084fc", "#fb7a4b", "#f1f5f9",
  "#ef4444", "#22a86b", "#7c83ff", "#c9a27a", "#0ea5c4", "#fef08a", "#b5458f", "#8b9a5b"];
const NO_COLOUR = "#59637d";
const RISING = [[18, 16, 58], [65, 44, 130], [48, 104, 160], [33, 161, 152], [124, 211, 110], [250, 240, 130]];
const SIGNED = [[150, 215, 255], [52, 120, 200], [20, 24, 42], [205, 95, 60], [255, 208, 140]];

const byId = (id) => document.getElementById(id);
const token = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
const category = (index) => PALETTE[index] ?? `hsl(${(index * 137.5) % 360} 65% 65%)`;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const css = (colour) => `rgb(${colour.join(" ")})`;

function make(tag, attributes = {}, ...children) {
  const drawn = ["circle", "rect", "line", "text"].includes(tag);
  const node = drawn ? document.createElementNS(byId("map").namespaceURI, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function extent(values) {
  let low = Infinity, high = -Infinity;
  for (const value of values) {
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return low <= high ? [low, high] : [0, 0];
}

const share = (value, [low, high]) => (high > low ? (value - low) / (high - low) : 0.5);

// The inverse of _quantized in explorer.py.
function unpack([low, high, text]) {
  const bytes = atob(text);
  return Float64Array.from({ length: bytes.length / 2 }, (_, at) => {
    const level = bytes.charCodeAt(2 * at) + 256 * bytes.charCodeAt(2 * at + 1);
    return level === 65535 ? NaN : low + (level * (high - low)) / 65534;
  });
}

// The lowest and the highest value in several quantized arrays.
const packedExtent = (arrays) => extent(arrays.flatMap(([low, high]) => (low === null ? [] : [low, high])));

// With enough digits to tell apart the numbers of an axis, such as 101,100 and 101,500.
function tickLabel(value, [low, high]) {
  const spread = high - low || Math.abs(value) || 1, unit = 10 ** (Math.floor(Math.log10(spread)) - 1);
  const rounded = +(Math.round(value / unit) * unit).toPrecision(12), size = Math.abs(rounded);
  return size >= 1e7 || (size && size < 1e-4) ? rounded.toExponential() : rounded.toLocaleString("en", { maximumFractionDigits: 20 });
}

function blend(stops, along) {
  const at = clamp(along || 0, 0, 1) * (stops.length - 1), below = Math.min(Math.floor(at), stops.length - 2);
  return stops[below].map((part, index) => Math.round(part + (stops[below + 1][index] - part) * (at - below)));
}

const stopsOf = (range) => (range[0] < 0 ? SIGNED : RISING);
const colourOf = (value, range) => blend(stopsOf(range), share(value, range));
const inkOn = ([red, green, blue]) => (0.3 * red + 0.59 * green + 0.11 * blue > 135 ? "#0d1220" : "#fff");

function colourScale(range) {
  const scale = make("div", { class: "scale" }, ...range.map((end) => make("span", {}, tickLabel(end, range))));
  scale.style.backgroundImage = `linear-gradient(90deg, ${stopsOf(range).map(css).join(",")})`;
  return scale;
}

// Its labels, from the top down.
const axisOf = (labels) => make("div", { class: "axis" }, ...labels.map((label) => make("span", {}, label)));

function valueAxis(range) {
  const [low, high] = range, middle = tickLabel((low + high) / 2, range);
  return axisOf(high > low ? [tickLabel(high, range), middle, tickLabel(low, range)] : ["", middle, ""]);
}

// A canvas on which each of `steps` steps has a column.
class Plot {
  constructor(canvas, height, steps) {
    canvas.style.height = `${height}px`;
    Object.assign(this, { height, steps, width: Math.max(canvas.clientWidth, 1), pen: canvas.getContext("2d") });
    canvas.width = this.width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  }

  x(step) {
    return (step * this.width) / this.steps;
  }

  well() {
    this.pen.fillStyle = token("--well");
    this.pen.fillRect(0, 0, this.width, this.height);
  }

  // A missing value leaves a gap.
  line(values, range, colour, thickness = 1.5) {
    const { pen } = this;
    Object.assign(pen, { strokeStyle: colour, lineWidth: thickness, lineJoin: "round", lineCap: "round" });
    pen.beginPath();
    values.forEach((value, step) => {
      const x = this.x(step + 0.5), y = 5 + (1 - share(value, range)) * (this.height - 10);
      if (!Number.isFinite(values[step - 1])) pen.moveTo(x - 0.5, y);
      pen.lineTo(x, y);
    });
    pen.stroke();
  }

  // `values` holds `rows` numbers for each step.
  heat(values, rows, range) {
    const image = new ImageData(this.steps, rows);
    const colours = Array.from({ length: 256 }, (_, level) => [...blend(stopsOf(range), level / 255), 255]);
    values.forEach((value, at) => {
      const pixel = (at % rows) * this.steps + Math.floor(at / rows);
      image.data.set(colours[Math.round(255 * clamp(share(value, range) || 0, 0, 1))], 4 * pixel);
    });
    const small = make("canvas", { width: this.steps, height: rows });
    small.getContext("2d").putImageData(image, 0, 0);
    this.pen.imageSmoothingEnabled = false;
    this.pen.drawImage(small, 0, 0, this.width, this.height);
  }

  outline(row, rows) {
    Object.assign(this.pen, { strokeStyle: "#fff", lineWidth: 1 });
    this.pen.strokeRect(0.5, (row * this.height) / rows - 0.5, this.width - 1, this.height / rows + 1);
  }

  // Lines before these steps. Where they would hide the plot, only ticks.
  marks(steps, colour, thickness, dashes) {
    const { pen } = this, crowded = steps.length > this.width / 40;
    pen.save();
    Object.assign(pen, { strokeStyle: colour, lineWidth: thickness, lineCap: "butt" });
    pen.setLineDash(dashes);
    pen.beginPath();
    for (const step of steps) {
      const x = Math.round(this.x(step)) + thickness / 2;
      pen.moveTo(x, 0);
      pen.lineTo(x, crowded ? 4 : this.height);
    }
    pen.stroke();
    pen.restore();
  }

  letters(letters) {
    Object.assign(this.pen, { fillStyle: token("--ink"), textAlign: "center" });
    letters.forEach((letter, step) => this.pen.fillText(letter, this.x(step + 0.5), this.height - 3, this.x(1)));
  }

  // As many of the labels as have room. `slant` turns them, for words.
  labels(labelOf, slant = 0) {
    const { pen } = this, widthOf = (step) => pen.measureText(labelOf(step)).width;
    const room = slant ? 13 : Math.max(widthOf(0), widthOf(this.steps - 1)) + 28;
    const stride = [1, 2, 5, 10, 20, 50, 100, 200, 500].find((steps) => this.x(steps) >= room) ?? this.steps;
    pen.fillStyle = token(slant ? "--ink" : "--soft");
    for (let step = 0, taken = -1; step < this.steps; step += stride) {
      const x = this.x(step + 0.5), left = slant ? x : Math.max(x - widthOf(step) / 2, 0);
      if (!slant && left + widthOf(step) > this.width) break;
      if (!slant && left < taken) continue; // the first label is pushed right, to stay whole
      taken = left + widthOf(step) + 8;
      pen.save();
      pen.translate(left, this.height - 3);
      pen.rotate(-slant);
      pen.fillText(labelOf(step), 0, 0);
      pen.restore();
    }
  }
}

function showTip(event, headline, ...lines) {
  const tip = byId("tip");
  tip.replaceChildren(make("b", {}, headline), ...lines.filter(Boolean).map((line) => make("div", {}, line)));
  tip.hidden = false;
  tip.style.left = tip.style.top = "0";
  const beside = (at, size, room) => `${Math.max(at + 14 + size > room ? at - 14 - size : at + 14, 0)}px`;
  const { offsetWidth, offsetHeight } = tip;
  tip.style.left = beside(event.clientX, offsetWidth, document.documentElement.clientWidth);
  tip.style.top = beside(event.clientY, offsetHeight, innerHeight);
}
