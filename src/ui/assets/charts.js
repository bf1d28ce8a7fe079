// Bars and charts. They are SVG, whose geometry is in attributes, because the page's policy allows no inline style.

import { h } from "./dom.js";
import { amount, stamp } from "./format.js";

const within = (fraction) => Math.min(Math.max(fraction || 0, 0), 1) * 100;

// Parts are `[class, from, to]` and marks `[class, at]`, in fractions of the bar.
export const bar = (parts, marks = []) =>
  h(
    "svg.bar",
    { "aria-hidden": "true" },
    h("rect.track", { width: "100%", height: "100%" }),
    parts.map(([name, from, to]) =>
      h("rect", { class: name, x: `${within(from)}%`, width: `${within(to) - within(from)}%`, height: "100%" }),
    ),
    marks.map(([name, at]) =>
      h("line", { class: name, x1: `${within(at)}%`, x2: `${within(at)}%`, y1: "-30%", y2: "130%" }),
    ),
  );

// How much of one resource is used, on offer and withheld.
export function meter(name, row) {
  const [total, used, offered, withheld] = ["total", "used", "offered", "withheld"].map(
    (part) => row[part]?.[name] ?? 0,
  );
  if (!total) return h("span.faint", "–");
  const title = `${amount(name, used)} used, ${amount(name, offered)} on offer, ${amount(name, withheld)} withheld`;
  const parts = [
    ["used", 0, used],
    ["offered", used, used + offered],
    ["withheld", total - withheld, total],
  ];
  return h(
    "div.meter",
    { title },
    h("span", amount(name, used), h("span.faint", ` / ${amount(name, total)}`)),
    bar(parts.map(([part, from, to]) => [part, from / total, to / total])),
  );
}

// `layers` are `[class, a function of a sample]`, from back to front.
export function chart(title, samples, layers, describe) {
  const [start, end] = [samples[0].time, samples.at(-1).time];
  const top = Math.max(...samples.flatMap((sample) => layers.map(([, value]) => value(sample)))) * 1.06 || 1;
  const x = (sample) => within((sample.time - start) / (end - start)).toFixed(2);
  const layer = ([name, value]) => {
    const points = samples.map((sample) => `${x(sample)},${(100 - (value(sample) / top) * 100).toFixed(2)}`).join(" ");
    return h("g", { class: name }, h("polygon", { points: `0,100 ${points} 100,100` }), h("polyline", { points }));
  };
  const readout = (sample, at) => {
    const from = at ? x(samples[at - 1]) : 0;
    const text = h("title", `${stamp(sample.time)}\n${describe(sample)}`);
    return h("rect.readout", { x: from, width: Math.max(x(sample) - from, 0), height: 100 }, text);
  };
  const label = `${title} since ${stamp(start)}. Now: ${describe(samples.at(-1))}`;
  return [
    h(
      "svg.chart",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
      layers.map(layer),
      samples.map(readout),
    ),
    h("div.axis", h("span", stamp(start).slice(11)), h("span", "now")),
  ];
}

export const legend = (...entries) =>
  h(
    "div.legend",
    entries.map(([name, text]) => h("span", h("i.swatch", { class: name }), text)),
  );
