// The parts that pages are made of.

import { h } from "./dom.js";
import { quoted } from "./format.js";

const TONES = {
  good: ["running", "healthy", "active", "subscribed", "fresh", "accept"],
  busy: ["starting", "staging", "killing", "scheduled"],
  warning: [
    "unhealthy",
    "draining",
    "drained",
    "deactivated",
    "inactive",
    "awaited",
    "stale",
    "deferred",
    "decline",
    "down",
  ],
  bad: ["failed", "error", "lost", "dropped", "gone", "unreachable", "disconnected"],
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "quiet";
export const badge = (state, title) => h("span.badge", { class: toneOf(state), title }, state);
export const note = (...text) => h("p.note", ...text);
export const complaint = (...text) => h("p.complaint", ...text);

export const heading = (title, ...beside) => h("div.heading", { key: "heading" }, h("h1", title), beside);

export const section = (title, body, ...beside) =>
  h("section", { key: title }, h("div.heading", h("h2", title), beside), body);

// Pairs of a name and a value. Those with no value are left out.
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value && value.length !== 0);
  return h(
    "dl.facts.card",
    { key: "facts" },
    given.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

export const tags = (texts) => texts.filter(Boolean).map((text) => h("span.tag", text));
export const labels = (pairs) => tags(pairs.map(([key, value]) => (value === null ? key : `${key}=${value}`)));

// The pages change nothing. They show the command that would, as in command`drain ${id}`, unless a value could be taken
// for a flag.
export function command(words, ...values) {
  const [scheme, usualPort] = location.protocol === "https:" ? ["https://", 443] : ["", 80];
  const master = `${scheme}${location.hostname}:${location.port || usualPort}`;
  const line = `MESOS_MASTER=${quoted(master)} mesolith ${String.raw(words, ...values.map(quoted))}`;
  return !values.some((value) => value.startsWith("-")) && h("code.command", line);
}

export const tabs = (label, choices) =>
  h(
    "nav.tabs",
    { key: label, "aria-label": label },
    choices.map(([title, href, isCurrent]) => h("a", { href, "aria-current": isCurrent && "page" }, title)),
  );

// A column has a `title`, a function for its `cell` and perhaps a `class`. `head` may say more than the title.
export function table(columns, rows, { keyOf = () => undefined, head = (column) => [column.title] } = {}) {
  const row = (item) =>
    h(
      "tr",
      { key: keyOf(item) },
      columns.map((column) => h("td", { class: column.class }, column.cell(item))),
    );
  const heads = columns.map((column) => {
    const [content, props] = head(column);
    return h("th", { scope: "col", class: column.class, ...props }, content);
  });
  return h("div.table.card", { key: "table" }, h("table", h("thead", h("tr", heads)), h("tbody", rows.map(row))));
}

// One line, with all of the text on hover.
export const clipped = (text, content = text) => h("div.clipped", { title: text }, content);

// For what `aside` returns. What was shown stays while the agent is away.
export const once = ({ value, error }, show) => [
  error && complaint({ key: "complaint" }, `Could not read this from the agent: ${error.message}.`),
  value === undefined ? !error && note("Asking the agent…") : show(value),
];
