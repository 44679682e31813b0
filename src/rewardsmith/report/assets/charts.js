"use strict";
// Draws the curves. A click on one sends the event "choose-steps", which the rollout browser follows.

const DASHES = ["solid", "dash", "dot", "dashdot", "longdash"];
const AXIS = { gridcolor: "#eceff4", zerolinecolor: "#dfe3ea", automargin: true, ticklabelstandoff: 3 };
const SHARES = { tickformat: ".0%", hoverformat: ".1%", range: [-0.03, 1.03] };

function colourOf(line) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--colour-${line.colour % 10}`).trim();
}

function traceOf(chart, line, place) {
  // Plotly reads some HTML in a name.
  const name = spelled(line.name).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  const trace = { name, x: line.steps, y: line.values };
  if (chart.stacks) return { ...trace, type: "bar", marker: { color: colourOf(line) } };
  // A later line is thinner, and broken, so that an earlier one with equal values shows through.
  const above = Math.min(chart.lines.length - 1 - place, 3);
  const hasLonePoints = line.steps.length < 15 || line.values.includes(null);
  return {
    ...trace,
    mode: hasLonePoints ? "lines+markers" : "lines",
    line: { color: colourOf(line), width: 1.5 + 0.7 * above, dash: DASHES[place % DASHES.length] },
    marker: { size: 4 + 3 * above },
  };
}

// Plotly's own legend would take its height from the plot.
function legendOf(chart, plot) {
  const entries = chart.lines.map((line, place) => {
    const swatch = element("span", "swatch");
    swatch.style.background = colourOf(line);
    const entry = Object.assign(element("button", "", swatch, line.name), { type: "button", ariaPressed: "true" });
    entry.addEventListener("click", () => {
      entry.ariaPressed = String(entry.ariaPressed !== "true");
      Plotly.restyle(plot, { visible: entry.ariaPressed === "true" }, [place]);
    });
    return entry;
  });
  return element("div", "legend", ...entries);
}

function chooseSteps(chart, points) {
  const distance = (point) => Math.abs(point.yaxis.l2p(point.y) + point.yaxis._offset - point.pointerY);
  const nearest = points.toSorted((first, second) => distance(first) - distance(second))[0];
  const line = chart.lines[nearest.curveNumber];
  // A point may stand for all the steps since the one before it.
  const first = nearest.pointIndex ? line.steps[nearest.pointIndex - 1] + 1 : nearest.x;
  document.dispatchEvent(new CustomEvent("choose-steps", { detail: { run: line.run, first, last: nearest.x } }));
}

function drawChart(plot, chart) {
  const lastStep = Math.max(...chart.lines.map((line) => line.steps.at(-1)));
  const forkLine = { type: "line", yref: "paper", y0: 0, y1: 1, line: { color: "#5d6879", width: 1, dash: "dot" } };
  const layout = {
    margin: { l: 46, r: 8, t: 8, b: 36 },
    font: { family: "system-ui, sans-serif", size: 11, color: "#5d6879" },
    xaxis: { ...AXIS, title: { text: "step", standoff: 4 }, dtick: lastStep < 8 ? 1 : undefined },
    yaxis: { ...AXIS, title: { text: chart.unit, standoff: 4 }, ...(chart.isShare ? SHARES : { rangemode: "tozero" }) },
    shapes: chart.forks.map((x) => ({ ...forkLine, x0: x, x1: x })),
    barmode: "stack",
    bargap: 0,
    hovermode: "x unified",
    hoverlabel: { namelength: -1 },
    showlegend: false,
    // A finger that moves over a chart means to scroll the page.
    dragmode: matchMedia("(any-pointer: coarse)").matches ? false : "zoom",
  };
  const traces = chart.lines.map((line, place) => traceOf(chart, line, place));
  Plotly.newPlot(plot, traces, layout, { displayModeBar: false, responsive: true });
  plot.on("plotly_click", ({ points, event }) => {
    const pointerY = event.clientY - plot.getBoundingClientRect().top;
    chooseSteps(chart, points.map((point) => ({ ...point, pointerY })));
  });
  if (chart.hasLegend) plot.after(legendOf(chart, plot));
}

dataOf("#chart-data")[0].forEach((chart, place) => drawChart(document.querySelectorAll(".charts .plot")[place], chart));
