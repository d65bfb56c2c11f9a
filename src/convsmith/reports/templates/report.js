// Sorts the tables of report.html, and draws its figures from the numbers of charts.py.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"];
const DASHES = { solid: "solid", dash: "dashed", dot: "dotted" }; // Plotly's names, and those of CSS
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

// Figures

// Plotly reads some tags, such as links, in any text.
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const rows = data.rows.map((row, place) => ({
  ...row,
  label: escaped(row.name.length > 70 ? `${row.name.slice(0, 69)}…` : row.name),
  color: COLORS[place % COLORS.length],
  dash: Object.keys(DASHES)[Math.floor(place / COLORS.length) % 3],
  isOn: place < ROWS_ON_AT_FIRST,
  boxes: [],
}));
const rowsOn = () => rows.filter((row) => row.isOn);

function axis(title, more = {}) {
  return { title: { text: escaped(title) }, zeroline: false, ...more };
}

function lineOf(row, x, y) {
  const mode = x.length > 30 ? "lines" : "lines+markers";
  return { x, y, mode, name: row.label, line: { color: row.color, dash: row.dash }, hovertemplate: "%{y:.4~g}" };
}

function seeds() {
  const shown = rows.slice(0, data.mostStrips);
  const dots = shown.flatMap((row, place) => row.values.map((value, number) => ({ row, place, value, number })));
  const traces = [
    {
      x: shown.map((row) => row.baselineMean),
      y: shown.map((_, place) => place + 0.1),
      marker: { symbol: "line-ns-open", size: 26, color: "#8c959f" },
      hovertemplate: "baseline %{x:.4~g}<extra></extra>",
    },
    {
      x: shown.map((row) => row.mean),
      y: shown.map((_, place) => place + 0.25),
      error_x: { array: shown.map((row) => row.halfWidth), color: "black", thickness: 1.2, width: 3 },
      marker: { symbol: "diamond", color: "black" },
      hovertemplate: "mean %{x:.4~g}<extra></extra>",
    },
    {
      x: dots.map((dot) => dot.value),
      y: dots.map((dot) => dot.place + ((dot.number % 3) - 1) * 0.07), // so that equal seeds show
      text: dots.map((dot) => `seed ${dot.row.seeds[dot.number] ?? "?"}`),
      marker: { color: dots.map((dot) => dot.row.color), size: 9, opacity: 0.7 },
      hovertemplate: "%{text}: %{x:.4~g}<extra></extra>",
    },
  ];
  // The names stand above their strips, since a phone has no room beside them.
  const names = shown.map((row, place) => ({
    text: row.label, x: 0, xref: "paper", xanchor: "left", y: place - 0.35, showarrow: false, bgcolor: "white",
  }));
  const yaxis = { range: [shown.length - 0.5, -0.6], visible: false, fixedrange: true };
  return [traces.map((trace) => ({ ...trace, mode: "markers" })), { xaxis: axis(data.metric), yaxis, annotations: names }];
}

function curves() {
  const column = byId("column").value;
  const traces = rowsOn().filter((row) => row.curves[column]).flatMap((row) => {
    const { first, stride, mean, seeds } = row.curves[column];
    const epochs = mean.map((_, place) => first + place * stride);
    const faint = { x: epochs, mode: "lines", line: { color: row.color, width: 1 }, opacity: 0.4, hoverinfo: "skip" };
    return [...(byId("each-seed").checked ? seeds.map((y) => ({ ...faint, y })) : []), lineOf(row, epochs, mean)];
  });
  const isShort = traces.every((trace) => trace.x.at(-1) <= 12);
  const yaxis = axis(data.curves[column], { type: byId("logarithmic").checked ? "log" : "linear" });
  return [traces, { xaxis: axis("Epoch", isShort ? { dtick: 1 } : {}), yaxis, hovermode: "x unified" }];
}

function costs() {
  const cost = byId("cost").value;
  const having = rows.filter((row) => row.costs[cost]);
  const traceOf = (some, colorOf) => ({
    x: some.map((row) => row.costs[cost]),
    y: some.map((row) => row.mean),
    text: some.map((row) => row.label),
    mode: "markers",
    marker: { color: some.map(colorOf), size: 10 },
    hovertemplate: "%{text}<br>%{y:.4~g} for %{x:,.4~r}<extra></extra>",
  });
  const on = having.filter((row) => row.isOn);
  const bars = { array: on.map((row) => row.halfWidth), color: "#8c959f", thickness: 1.2 };
  const traces = [traceOf(having.filter((row) => !row.isOn), () => "#d0d7de"), { ...traceOf(on, (row) => row.color), error_y: bars }];
  const values = having.map((row) => row.costs[cost]);
  const isWide = Math.max(...values) > 10 * Math.min(...values);
  return [traces, { xaxis: axis(cost, isWide ? { type: "log" } : { rangemode: "tozero" }), yaxis: axis(data.metric) }];
}

function metricCurve(name) {
  const { x_label, y_label, has_diagonal } = data.metricCurves[name];
  const diagonal = { x: [0, 100], y: [0, 100], mode: "lines", line: { color: "#b0b7bf", width: 1 }, hoverinfo: "skip" };
  const having = rowsOn().filter((row) => row.metricCurves[name]);
  const lines = having.map((row) => ({ ...lineOf(row, ...row.metricCurves[name]), hovertemplate: "%{y:.2f} at %{x:.1~f}" }));
  return [has_diagonal ? [diagonal, ...lines] : lines, { xaxis: axis(x_label), yaxis: axis(y_label) }];
}

const charts = { seeds, curves, costs };
for (const name of Object.keys(data.metricCurves)) charts[name] = () => metricCurve(name);

function draw(id) {
  if (!byId(id)) return;
  const [traces, layout] = charts[id]();
  const common = {
    margin: { l: id === "seeds" ? 10 : 60, r: 10, t: 24, b: 46 },
    showlegend: false,
    hoverlabel: { namelength: -1 },
    font: { family: "system-ui, sans-serif" },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger has to scroll the page
  };
  const buttons = [["zoom2d", "resetScale2d", "toImage"]];
  Plotly.react(byId(id), traces, { ...common, ...layout }, { responsive: true, displaylogo: false, modeBarButtons: buttons });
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
  Object.assign(stroke.style, { color: row.color, borderTopStyle: DASHES[row.dash] });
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

if (byId("seeds")) byId("seeds").style.height = `${80 + 58 * Math.min(rows.length, data.mostStrips)}px`;
// One at a time, so that the tables can be read and sorted meanwhile.
addEventListener("load", () => Object.keys(charts).forEach((id) => setTimeout(draw, 0, id)));
