// One rate over time, stacked by job, with a key. Times with no full counts are hatched.

import { clock, empty, html, jobName, svg } from "./dom.js";
import { KEPT_SECONDS, total } from "./history.js";

const SPANS = [30, 60, 120, KEPT_SECONDS];

function roundUp(peak) {
  const unit = 10 ** Math.floor(Math.log10(peak));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= peak);
}

// The times since `from` that no trusted sample covers.
function gaps(samples, from, now) {
  const found = [];
  for (const { start, end } of [...samples.filter(({ doubt }) => !doubt), { start: now }]) {
    if (start > from) found.push([from, start]);
    from = end;
  }
  return found;
}

// `picked` is the key of the one job to draw, if the reader has chosen one.
export function chart(samples, now, field, format, picked) {
  const layers = new Map();
  for (const { rates } of samples) {
    for (const [key, each] of rates) if (each[field]) layers.set(key, { ...each, path: "" });
  }
  if (!layers.size) {
    const since = samples.findLast(({ start }, index) => {
      const before = samples[index - 1];
      return before?.end !== start || before.doubt;
    });
    if (samples.at(-1)?.end !== now) return [empty("Measuring.")];
    const { doubt } = samples.at(-1);
    return [empty(doubt ? `Unknown: ${doubt}.` : `None since ${clock(since.start)}.`)];
  }
  const alone = layers.has(picked);
  const height = (sample) => (alone ? (sample.rates.get(picked)?.[field] ?? 0) : total(sample, field));
  const span = SPANS.find((span) => now - samples[0].start <= span) ?? KEPT_SECONDS;
  const top = roundUp(Math.max(2, ...samples.map(height)));
  const x = (time) => (100 * Math.max(0, 1 - (now - time) / span)).toFixed(2);
  const y = (value) => (100 * (1 - value / top)).toFixed(2);

  for (const sample of samples) {
    const [left, right] = [x(sample.start), x(sample.end)];
    let floor = 0;
    for (const [key, layer] of layers) {
      const rate = sample.rates.get(key)?.[field];
      if (!rate || (alone && key !== picked)) continue;
      layer.path += `M${left} ${y(floor)}H${right}V${y(floor + rate)}H${left}Z`;
      floor += rate;
    }
  }
  const hatched = gaps(samples, now - span, now).map(([start, end]) =>
    html("i", { class: "gap", style: { left: `${x(start)}%`, right: `${100 - x(end)}%` } }),
  );
  const labels = (kind, texts) =>
    html("div", { class: kind }, texts.map((text) => html("span", {}, text)));
  const summary = `From ${clock(now - span)} to ${clock(now)}, on a scale to ${format(top)}`;
  const plot = svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": summary },
    svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
    [...layers.values()].map(({ colour, path }) =>
      svg("path", { class: "layer", d: path, style: { fill: colour } }),
    ),
  );
  const entries = [...layers].map(([key, layer]) => {
    const button = { "data-job": key, "aria-pressed": key === picked };
    return html("li", {}, html("button", button, jobName(layer)));
  });
  return [
    html(
      "div",
      { class: "chart" },
      labels("y", [format(top), format(top / 2), "0"]),
      html("div", { class: "plot" }, hatched, plot),
      labels("x", [clock(now - span), clock(now)]),
    ),
    html(
      "ul",
      { class: "key", "aria-label": "Jobs, from the bottom up. Press one to see it alone" },
      entries,
      hatched.length > 0 && html("li", {}, html("i", { class: "gap" }), "Not fully counted"),
    ),
  ];
}
