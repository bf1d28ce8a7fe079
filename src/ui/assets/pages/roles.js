import { bar, legend } from "../charts.js";
import { h } from "../dom.js";
import { amount, number, percent, RESOURCES, TITLES } from "../format.js";
import { to } from "../links.js";
import { countColumn, listing } from "../listing.js";
import { clipped, heading, note } from "../widgets.js";

export async function roles({ query }) {
  const isTree = !query.search && !query.state && (query.sort ?? "tree") === "tree";
  const name = ({ id }) => {
    const parts = id.split("/");
    const link = h("a.open", { href: to(["tasks"], { role: id }) }, isTree ? parts.at(-1) : id);
    return clipped(id, [isTree && parts.length > 1 && h("span.faint", `${"\u2003".repeat(parts.length - 2)}└ `), link]);
  };
  const frameworks = (role) =>
    h("a", { href: role.frameworks > 0 && to(["frameworks"], { role: role.id }) }, number(role.frameworks));
  const columns = [
    { title: "Role", sort: "tree", cell: name },
    { title: "Weight", sort: "-weight", class: "number", cell: ({ weight }) => number(weight, 3) },
    { title: "Share", sort: "-share", cell: share },
    { title: "Frameworks", class: "number", cell: frameworks },
    countColumn("Tasks", "tasks"),
    ...RESOURCES.map((name) => ({ title: TITLES[name], sort: `-${name}`, cell: (role) => holding(name, role) })),
    { title: "", class: "rest", cell: (role) => otherNames(role).map((name) => h("div", name, holding(name, role))) },
  ];
  return [
    heading(
      "Roles",
      legend(["used", "used"], ["offered", "on offer"], ["mark", "fair share, or guarantee"], ["limit", "limit"]),
    ),
    await listing("roles", columns, { empty: "No role has a framework, a weight, quota or a reservation." }),
    note(
      { key: "terms" },
      "Each role counts all below it. Its share is the largest fraction of the cluster that it holds of any one resource. ",
      "Its fair share is what weights alone would give it if every role with a framework wanted everything.",
    ),
  ];
}

function share({ share, fair_share: fair }) {
  const drawn = bar([["used", 0, share]], fair ? [["mark", fair]] : []);
  return h("div.meter", h("span", percent(share), fair && h("span.faint", ` · fair ${percent(fair)}`)), drawn);
}

const otherNames = (role) =>
  Object.keys({ ...role.guarantees, ...role.limits }).filter((name) => !RESOURCES.includes(name));

function holding(name, role) {
  const [used = 0, offered = 0, reserved, guarantee, limit] = [
    "used",
    "offered",
    "reserved",
    "guarantees",
    "limits",
  ].map((part) => role[part][name]);
  const terms = [
    ["guarantee", guarantee],
    ["limit", limit],
    ["reserved", reserved],
  ].filter(([, value]) => value !== undefined);
  if (!used && !offered && !terms.length) return h("span.faint", "–");
  const scale = Math.max(used + offered, guarantee ?? 0, limit ?? 0) || 1;
  const marks = [
    ["mark", guarantee],
    ["limit", limit],
  ]
    .filter(([, at]) => at !== undefined)
    .map(([kind, at]) => [kind, at / scale]);
  return h(
    "div.meter",
    h("span", amount(name, used), offered > 0 && h("span.faint", ` + ${amount(name, offered)} on offer`)),
    marks.length > 0 &&
      bar(
        [
          ["used", 0, used / scale],
          ["offered", used / scale, (used + offered) / scale],
        ],
        marks,
      ),
    terms.map(([term, value]) => h("small.faint", `${term} ${amount(name, value)}`)),
  );
}
