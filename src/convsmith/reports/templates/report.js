// Sorts the tables of report.html, and draws its figures from the numbers of charts.py.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"];
const DASHES = ["solid", "dashed", "dotted"];
const GREY = "#8c959f";
const ROWS_ON_AT_FIRST = 8;
const SECONDS = { s: 1, min: 60, h: 3600, days: 86400 };
const byId = (id) => document.getElementById(id);

// Tables

function numberIn(text) {
  const [first, unit] = text.replaceAll(",", "").replace("−", "-").split(" ");
  return parseFloat(first) * (SECONDS[unit] ?? 1);
}

function sortBy(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const collator = new Intl.Collator("en", { numeric: true });
  const compare = heading.classList.contains("text") ? collator.compare : (a, b) => numberIn(a) - numberIn(b);
  const body = heading.closest("table").tBodies[0];
  const lines = [...body.rows].map((line) => ({ line, cell: line.cells[heading.cellIndex].textContent }));
  lines.sort((a, b) => !a.cell - !b.cell || sign * compare(a.cell, b.cell)); // empty cells come last either way
  body.append(...lines.map(({ line }) => line));
}

for (const heading of document.querySelectorAll("th")) heading.addEventListener("click", () => sortBy(heading));

for (const button of document.querySelectorAll(".more")) {
  button.addEventListener("click", () => {
    button.previousElementSibling.classList.add("whole");
    button.remove();
  });
}

byId("pair")?.addEventListener("change", (event) => {
  document.querySelectorAll(".pair").forEach((pair, place) => (pair.hidden = place !== event.target.selectedIndex));
});

// Figures. Each is built anew whenever a control changes.

const rows = data.rows.map((row, place) => ({
  ...row,
  color: COLORS[place % COLORS.length],
  dash: DASHES[Math.floor(place / COLORS.length) % DASHES.length],
  isOn: place < ROWS_ON_AT_FIRST,
  boxes: [],
}));
const rowsOn = () => rows.filter((row) => row.isOn);
const rounded = (value) => Number(value.toPrecision(4)).toLocaleString("en", { maximumSignificantDigits: 4 });
const epochsOf = ({ first, stride, values }) => values.map((_, place) => first + place * stride);
const withGaps = (values) => values.map((value) => value ?? NaN);

function newFigure(xLabel, yLabel, more = {}) {
  const figure = Bokeh.Plotting.figure({
    x_axis_label: xLabel,
    y_axis_label: yLabel,
    sizing_mode: "stretch_both",
    tools: matchMedia("(pointer: coarse)").matches ? "save" : "box_zoom,reset,save", // a finger has to scroll the page
    toolbar_location: "above",
    ...more,
  });
  figure.toolbar.logo = null;
  for (const axis of [...figure.xaxes, ...figure.yaxes]) {
    axis.axis_label_text_font_style = "normal";
    axis.minor_tick_line_color = null;
  }
  return figure;
}

// Draws a glyph for each of the `items`. Under the pointer it shows an item's `text`, if it has one, which Bokeh escapes.
function addGlyphs(figure, glyph, items, style) {
  if (!items.length) return;
  const keys = Object.keys(items[0]);
  const source = new Bokeh.ColumnDataSource({ data: Object.fromEntries(keys.map((key) => [key, items.map((item) => item[key])])) });
  const fields = Object.fromEntries(keys.filter((key) => key !== "text").map((key) => [key, { field: key }]));
  const renderer = figure[glyph]({ source, ...fields, ...style });
  if (!keys.includes("text")) return;
  const tooltips = '<div style="white-space: pre-wrap; max-width: 60vw">@text</div>';
  figure.add_tools(new Bokeh.HoverTool({ renderers: [renderer], tooltips, point_policy: "follow_mouse", visible: false }));
}

// Each line has a `row`, `x` and `y`. Wherever the pointer is, every line shows its nearest point.
function addLines(figure, lines) {
  for (const { row, x, y } of lines) {
    figure.line(x, withGaps(y), { line_color: row.color, line_dash: row.dash, line_width: 2 });
    if (x.length <= 30) figure.scatter(x, withGaps(y), { color: row.color, size: 6 });
  }
  const places = [...new Set(lines.flatMap((line) => line.x))].sort((a, b) => a - b);
  const strips = places.map((place, number) => {
    const values = lines.slice(0, 20).flatMap(({ row, x, y }) => {
      const nearest = x.reduce((best, other, index) => (Math.abs(other - place) < Math.abs(x[best] - place) ? index : best), 0);
      return y[nearest] === null ? [] : [`${row.name}: ${rounded(y[nearest])} at ${rounded(x[nearest])}`];
    });
    const [before, after] = [places[number - 1] ?? place - 0.2, places[number + 1] ?? place + 0.2];
    return { x0: (before + place) / 2, x1: (place + after) / 2, text: values.join("\n") };
  });
  addGlyphs(figure, "vstrip", strips, { alpha: 0 });
}

function seeds() {
  const shown = rows.slice(0, data.mostStrips);
  const figure = newFigure(data.metric, null, { y_range: new Bokeh.Range1d({ start: shown.length - 0.5, end: -0.6 }), y_axis_location: null });
  figure.ygrid.visible = false;
  const [dots, means, strokes] = [[], [], []];
  shown.forEach((row, place) => {
    // The names stand above their strips, since a phone has no room beside them.
    const text = new Bokeh.Models.PlainText({ text: row.name }); // or Bokeh would read $$ as mathematics
    figure.add_layout(new Bokeh.Label({ text, x: 6, x_units: "screen", y: place - 0.22, text_font_size: "13px" }));
    if (row.baselineMean !== null) {
      strokes.push({ x0: row.baselineMean, x1: row.baselineMean, y0: place - 0.15, y1: place + 0.4, line_color: GREY });
    }
    const [below, width] = [place + 0.28, row.halfWidth ?? 0];
    strokes.push({ x0: row.mean - width, x1: row.mean + width, y0: below, y1: below, line_color: "black" });
    means.push({ x: row.mean, y: below, text: `${row.name}, mean: ${rounded(row.mean)}` });
    row.values.forEach((x, number) => {
      const y = place + ((number % 3) - 1) * 0.07; // so that equal seeds show
      dots.push({ x, y, fill_color: row.color, text: `${row.name}, seed ${row.seeds[number] ?? "?"}: ${rounded(x)}` });
    });
  });
  addGlyphs(figure, "segment", strokes, {});
  addGlyphs(figure, "scatter", means, { marker: "diamond", color: "black", size: 10 });
  addGlyphs(figure, "scatter", dots, { size: 10, fill_alpha: 0.7, line_color: null });
  return figure;
}

function curves() {
  const column = byId("column").value;
  const figure = newFigure("Epoch", data.curves[column], { y_axis_type: byId("logarithmic").checked ? "log" : "linear" });
  figure.xaxes[0].ticker = new Bokeh.BasicTicker({ min_interval: 1 });
  const lines = rowsOn().filter((row) => row.curves[column]).map((row) => {
    const { mean, seeds } = row.curves[column];
    for (const seed of byId("each-seed").checked ? seeds : []) {
      figure.line(epochsOf(seed), withGaps(seed.values), { line_color: row.color, line_alpha: 0.35 });
    }
    return { row, x: epochsOf(mean), y: mean.values };
  });
  addLines(figure, lines);
  return figure;
}

function costs() {
  const cost = byId("cost").value;
  const having = rows.filter((row) => row.costs[cost]);
  const values = having.map((row) => row.costs[cost]);
  const isWide = Math.max(...values) > 10 * Math.min(...values);
  const figure = newFigure(cost, data.metric, { x_axis_type: isWide ? "log" : "linear" });
  if (!isWide) figure.x_range = new Bokeh.Range1d({ start: 0, end: 1.1 * Math.max(...values) });
  if (!isWide && values[0] > 1000) figure.xaxes[0].formatter = new Bokeh.NumeralTickFormatter({ format: "0.[0]a" });
  for (const { costs, mean, halfWidth } of having.filter((row) => row.isOn && row.halfWidth)) {
    figure.line([costs[cost], costs[cost]], [mean - halfWidth, mean + halfWidth], { line_color: GREY });
  }
  const dots = having.toSorted((a, b) => a.isOn - b.isOn).map((row) => ({
    x: row.costs[cost],
    y: row.mean,
    fill_color: row.isOn ? row.color : "#d0d7de",
    text: `${row.name}: ${rounded(row.mean)} for ${rounded(row.costs[cost])}`,
  }));
  addGlyphs(figure, "scatter", dots, { size: 11, line_color: null });
  return figure;
}

function metricCurve(name) {
  const { x_label, y_label, has_diagonal } = data.metricCurves[name];
  const figure = newFigure(x_label, y_label);
  if (has_diagonal) figure.line([0, 100], [0, 100], { line_color: GREY });
  const having = rowsOn().filter((row) => row.metricCurves[name]);
  addLines(figure, having.map((row) => ({ row, x: row.metricCurves[name][0], y: row.metricCurves[name][1] })));
  return figure;
}

const charts = { seeds, curves, costs };
for (const name of Object.keys(data.metricCurves)) charts[name] = () => metricCurve(name);

function draw(id) {
  const element = byId(id);
  if (!element) return;
  const figure = charts[id]();
  element.setAttribute("aria-busy", "true");
  const drawn = Promise.resolve(element.drawn).catch(() => null).then(async (before) => {
    before?.remove();
    before?.model.document?.clear();
    const view = await Bokeh.Plotting.show(figure, element);
    await view.ready;
    if (element.drawn === drawn) element.setAttribute("aria-busy", "false");
    return view;
  });
  element.drawn = drawn;
}

function switchRows(some, isOn) {
  for (const row of some) {
    row.isOn = isOn;
    for (const box of row.boxes) box.checked = isOn;
  }
  Object.keys(charts).filter((id) => id !== "seeds").forEach(draw);
}

function switchOf(row) {
  const [label, box, stroke] = ["label", "input", "i"].map((tag) => document.createElement(tag));
  Object.assign(box, { type: "checkbox", checked: row.isOn });
  Object.assign(stroke.style, { color: row.color, borderTopStyle: row.dash });
  box.addEventListener("change", () => switchRows([row], box.checked));
  row.boxes.push(box);
  label.append(box, stroke, row.name);
  return label;
}

for (const switches of document.querySelectorAll(".switches")) {
  const none = Object.assign(document.createElement("button"), { type: "button", textContent: "none" });
  none.addEventListener("click", () => switchRows(rows, false));
  switches.append(...(rows.length > ROWS_ON_AT_FIRST ? [none] : []), ...rows.map(switchOf));
}
for (const [control, chart] of Object.entries({ column: "curves", "each-seed": "curves", logarithmic: "curves", cost: "costs" })) {
  byId(control)?.addEventListener("change", () => draw(chart));
}

if (byId("seeds")) byId("seeds").style.height = `${90 + 60 * Math.min(rows.length, data.mostStrips)}px`;
Bokeh.set_log_level("error");
Object.keys(charts).forEach(draw);
