"use strict";
{
  const style = getComputedStyle(document.documentElement);
  const colour = (number) => style.getPropertyValue(`--colour-${number % 10}`).trim();
  // Plotly reads some HTML in a name.
  const asText = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  const plots = document.querySelectorAll(".plot");

  JSON.parse(document.getElementById("chart-data").textContent).forEach((chart, place) => {
    const traces = chart.lines.map((line) => ({
      name: asText(line.name),
      x: line.steps,
      y: line.values,
      mode: line.steps.length < 15 ? "lines+markers" : "lines",
      line: { color: colour(line.colour), width: 1.6 },
      marker: { size: 5 },
      stackgroup: chart.stacks ? "parts" : undefined,
    }));
    const axis = { gridcolor: "#eceff4", zerolinecolor: "#dfe3ea", automargin: true };
    const lastStep = Math.max(...chart.lines.map((line) => line.steps.at(-1)));
    const shares = { tickformat: ".0%", hoverformat: ".1%", range: [-0.03, 1.03] };
    const layout = {
      margin: { l: 40, r: 8, t: 8, b: 24 },
      font: { family: "system-ui, sans-serif", size: 11, color: "#5d6879" },
      xaxis: { ...axis, dtick: lastStep < 8 ? 1 : undefined },
      yaxis: { ...axis, ...(chart.isShare ? shares : { rangemode: "tozero" }) },
      shapes: chart.forks.map((x) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: "#5d6879", width: 1, dash: "dot" } })),
      hovermode: "x unified",
      hoverlabel: { namelength: -1 },
      showlegend: chart.hasLegend,
      legend: { orientation: "h", y: -0.14, yanchor: "top", traceorder: "normal" },
    };
    Plotly.newPlot(plots[place], traces, layout, { displayModeBar: false, responsive: true });
  });
}
