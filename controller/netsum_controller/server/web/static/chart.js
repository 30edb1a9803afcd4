// One rate over time, stacked by job.

import { duration, empty, html, svg } from "./dom.js";
import { KEPT_SECONDS } from "./history.js";

const SPANS = [30, 60, 120, KEPT_SECONDS];

export const total = (sample, field) =>
  [...sample.rates.values()].reduce((sum, rates) => sum + rates[field], 0);

function roundUp(peak) {
  const unit = 10 ** Math.floor(Math.log10(peak));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= peak);
}

export function chart(samples, now, field, format) {
  const peak = Math.max(0, ...samples.map((sample) => total(sample, field)));
  if (!peak) return [empty(samples.length ? "None lately." : "Measuring.")];
  const span = SPANS.find((span) => now - samples[0].start <= span) ?? KEPT_SECONDS;
  const top = roundUp(Math.max(2, peak));
  const x = (time) => (100 * Math.max(0, 1 - (now - time) / span)).toFixed(2);
  const y = (value) => (100 * (1 - value / top)).toFixed(2);

  const layers = new Map();
  for (const sample of samples) {
    let floor = 0;
    for (const [key, rates] of sample.rates) {
      if (!rates[field]) continue;
      if (!layers.has(key)) layers.set(key, { ...rates, path: "" });
      const [left, right] = [x(sample.start), x(sample.end)];
      layers.get(key).path += `M${left} ${y(floor)}H${right}V${y(floor + rates[field])}H${left}Z`;
      floor += rates[field];
    }
  }
  const shapes = [...layers.values()].map(({ name, colour, path }) =>
    svg("path", { d: path, style: { fill: colour } }, svg("title", {}, name)),
  );
  const labels = (kind, texts) =>
    html("div", { class: kind }, texts.map((text) => html("span", {}, text)));
  const summary = `The last ${duration(span)}, from 0 to ${format(top)}`;
  return [
    labels("y", [format(top), format(top / 2), "0"]),
    svg(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": summary },
      svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
      shapes,
    ),
    labels("x", [`${duration(span)} ago`, "now"]),
  ];
}
