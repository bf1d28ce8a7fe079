// A table that the master searches, sorts and pages. Its settings are in the page's address.

import { h } from "./dom.js";
import { amount, number, TITLES } from "./format.js";
import { currentRoute, here } from "./links.js";
import { view } from "./master.js";
import { note, table, toneOf } from "./widgets.js";

const TYPING_PAUSE = 120;
const SCOPES = ["agent", "framework", "role"];
let typing;

// `within` narrows it for good. A `glimpse` is so many rows, with no controls. A column may say how it `sort`s.
export async function listing(name, columns, { within = {}, glimpse, hint, empty = `There are no ${name}.` } = {}) {
  const { search, state, sort, offset, ...rest } = glimpse ? {} : currentRoute().query;
  const scope = Object.fromEntries(SCOPES.filter((key) => rest[key]).map((key) => [key, rest[key]]));
  const page = await view(name, { search, state, sort, offset, limit: glimpse, ...scope, ...within });
  const keyOf = (row) => JSON.stringify([row.framework_id, row.id, row.run]);
  const rows = page.rows.length
    ? table(columns, page.rows, { keyOf, head: glimpse ? undefined : (column) => sorter(column, page.sort) })
    : note({ key: "empty", class: "card" }, search || state ? `No ${name} fit this search.` : empty);
  if (glimpse) return [rows, page.count > glimpse && note(`And ${number(page.count - glimpse)} more.`)];
  const narrowed = Object.entries(scope).map(([key, value]) =>
    h(
      "a.chip",
      { href: here({ [key]: null, offset: null }), "aria-current": "true", title: "Remove" },
      `${key} ${value} ×`,
    ),
  );
  return [
    h(
      "div.controls",
      { key: "controls" },
      searchBox(name, search, hint),
      chips(page.states, state),
      narrowed,
      pager(page),
    ),
    rows,
  ];
}

function searchBox(name, value, hint) {
  const oninput = ({ target }) => {
    history.replaceState(null, "", here({ search: target.value, offset: null }));
    clearTimeout(typing);
    typing = setTimeout(() => dispatchEvent(new HashChangeEvent("hashchange")), TYPING_PAUSE);
  };
  const label = `Search ${name}`;
  return h("input", {
    type: "search",
    value: value ?? "",
    oninput,
    placeholder: hint ?? label,
    "aria-label": label,
    spellcheck: "false",
  });
}

function chips(counts, chosen = "") {
  const on = chosen.split(",").filter(Boolean);
  const chip = (state) => {
    const toggled = on.includes(state) ? on.filter((other) => other !== state) : [...on, state];
    const props = {
      key: state,
      href: here({ state: toggled.join(), offset: null }),
      "aria-current": on.includes(state) && "true",
    };
    return h("a.chip", props, h("i.dot", { class: toneOf(state) }), `${state} `, h("b", number(counts[state] ?? 0)));
  };
  return h("nav.chips", { "aria-label": "States" }, [...new Set([...Object.keys(counts), ...on])].sort().map(chip));
}

function sorter({ title, sort }, current) {
  if (!sort) return [title];
  const reversed = (order) => (order.startsWith("-") ? order.slice(1) : `-${order}`);
  const isSorted = current === sort || current === reversed(sort);
  const link = h("a", { href: here({ sort: isSorted ? reversed(current) : sort, offset: null }) }, title);
  return [link, { "aria-sort": isSorted && (current.startsWith("-") ? "descending" : "ascending") }];
}

function pager({ offset, limit, count, rows }) {
  const step = (rel, text, start, isPossible) =>
    h(
      "a.button",
      { rel, href: isPossible && here({ offset: start || null }), "aria-disabled": !isPossible && "true" },
      text,
    );
  return h(
    "nav.pager",
    { key: "pager", "aria-label": "Paging" },
    count > 0 && h("span", `${number(offset + 1)}–${number(offset + rows.length)} of ${number(count)}`),
    count > limit && [
      step("prev", "Previous", Math.max(offset - limit, 0), offset > 0),
      step("next", "Next", offset + limit, offset + limit < count),
    ],
  );
}

export const amountColumn = (name, field) => ({
  title: TITLES[name],
  sort: `-${name}`,
  class: "number",
  cell: (row) => (row[field][name] ? amount(name, row[field][name]) : h("span.faint", "–")),
});

export const countColumn = (title, field) => ({
  title,
  sort: `-${field}`,
  class: "number",
  cell: (row) => number(row[field]),
});
