// Draws each element's `data-chart` with Plotly, in the page's own colours.

const HOUR = 3600e3;
const TIME_AXES = {
  hour: { tickformat: "%H:%M<br>%e %b", hoverformat: "%e %b, %H:%M", width: HOUR },
  day: { tickformat: "%e %b", hoverformat: "%a %e %b %Y", width: 24 * HOUR },
  month: { tickformat: "%b %Y", hoverformat: "%B %Y", width: 30 * 24 * HOUR },
};
const VALUE_AXES = {
  cost: (highest) => ({ tickprefix: "$", tickformat: highest > 0.05 && highest < 5 ? ".2f" : ",~r" }),
  tokens: () => ({ exponentformat: "B", minexponent: 2 }),
  occupancy: () => ({ ticksuffix: "%" }),
};

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// Plotly reads tags and %{…} in its text, and a label must stay text.
const asText = (text) => text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

function trace(series, style) {
  const hovertemplate = `${asText(series.name)}: <b>%{customdata}</b><extra></extra>`;
  return { x: series.x, y: series.y, customdata: series.text.map(asText), hovertemplate, ...style };
}

// From the period's start. A short one is widened at its end, so that a single bar does not fill the chart.
function timeAxis(chart) {
  const { width, ...formats } = TIME_AXES[chart.grain];
  const times = [...chart.bars.flatMap((bars) => bars.x), ...chart.spans];
  const millis = times.map((x) => Date.parse(x.length > 10 ? `${x}Z` : x));
  const first = Math.min(...millis);
  const last = Math.max(...millis, first + 6 * width);
  const range = [first - width / 2, last + width / 2].map((time) => new Date(time).toJSON()?.slice(0, 16));
  return { type: "date", range, nticks: 6, ...formats };
}

function stepAxis(chart) {
  const count = Math.max(...chart.bars.flatMap((bars) => bars.x), 4);
  const title = { text: chart.step, standoff: 4 };
  return { title, range: [0.4, count + 0.6], tick0: 0, dtick: Math.ceil(count / (innerWidth < 560 ? 6 : 12)), tickformat: "d" };
}

function draw(element) {
  const chart = JSON.parse(element.dataset.chart);
  const width = 0.76 * (chart.grain ? TIME_AXES[chart.grain].width : 1);
  const traces = chart.bars.map((bars) =>
    trace(bars, { type: "bar", width, marker: { color: colour(`series-${bars.colour}`), line: { width: 0 } } }),
  );
  if (chart.limit) {
    // Each call has a window of its own, so the line is drawn across its bar.
    const across = (values, shift) => values.flatMap((value) => (shift ? [value - shift, value + shift] : [value, value]));
    const line = { color: colour("bad"), width: 1.5, dash: "dash" };
    traces.push({ x: across(chart.limit.x, 0.5), y: across(chart.limit.y), mode: "lines", line, hoverinfo: "skip" });
  }
  const shapes = (chart.marks ?? []).map((x) => {
    const line = { color: colour("mark"), width: 2, dash: "dot" };
    return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line };
  });
  const highest = Math.max(...chart.bars.flatMap((bars) => bars.y));
  const axis = { fixedrange: true, automargin: true, gridcolor: colour("line"), zerolinecolor: colour("border") };
  const font = { family: getComputedStyle(element).fontFamily, size: 12, color: colour("muted") };
  const layout = {
    font,
    shapes,
    barmode: "stack",
    showlegend: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("border"), font: { ...font, color: colour("text") } },
    margin: { l: 8, r: 8, t: 8, b: 24 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    xaxis: { ...axis, showgrid: false, showspikes: false, tickangle: 0, ...(chart.grain ? timeAxis : stepAxis)(chart) },
    yaxis: { ...axis, rangemode: "tozero", minallowed: 0, nticks: 6, ticklabelstandoff: 6, ...VALUE_AXES[chart.unit](highest) },
  };
  Plotly.react(element, traces, layout, { displayModeBar: false, responsive: true });
}

let loading;

export async function drawCharts() {
  const charts = document.querySelectorAll("[data-chart]");
  if (!charts.length) return;
  loading ??= new Promise((onload) =>
    document.head.append(Object.assign(document.createElement("script"), { src: "/static/plotly.min.js", onload })),
  );
  await loading;
  charts.forEach(draw);
}

matchMedia("(prefers-color-scheme: dark)").onchange = drawCharts;
