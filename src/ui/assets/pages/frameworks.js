import { bar } from "../charts.js";
import { h } from "../dom.js";
import { ago, amounts, counted, duration, number, percent, RESOURCES } from "../format.js";
import { roleLink, to } from "../links.js";
import { amountColumn, countColumn, listing } from "../listing.js";
import { json, view } from "../master.js";
import { badge, clipped, command, complaint, facts, heading, labels, note, section, table, tags } from "../widgets.js";
import { offerColumns } from "./offers.js";
import { taskListing } from "./tasks.js";

const roles = (framework) => framework.roles.map((role) => h("span.spaced", roleLink(role)));

export const frameworkColumns = [
  {
    title: "Framework",
    sort: "name",
    cell: ({ id, name }) => clipped(id, h("a.open", { href: to(["frameworks", id]) }, name || id)),
  },
  { title: "State", sort: "state", cell: ({ state }) => badge(state) },
  { title: "Roles", class: "rest", cell: (framework) => clipped(framework.roles.join(", "), roles(framework)) },
  { title: "Share", sort: "-share", cell: ({ share }) => h("div.share", bar([["used", 0, share]]), percent(share)) },
  countColumn("Tasks", "tasks"),
  ...RESOURCES.map((name) => amountColumn(name, "used")),
  countColumn("Offers", "offers"),
  { title: "Oldest offer", cell: (framework) => ago(framework.oldest_offer) },
  { title: "Registered", sort: "-registered", cell: ({ registered }) => ago(registered) },
];

export const frameworks = async () => [
  heading("Frameworks"),
  await listing("frameworks", frameworkColumns, {
    hint: "Search names, ids, roles, users",
    empty: "No framework has subscribed.",
  }),
];

export async function framework({ path: [, id] }) {
  const framework = await view("framework", { framework: id });
  const isRemoved = framework.state === "removed";
  const [tasks, offers, reasons] = await Promise.all([
    taskListing({ framework: id }, "framework"),
    framework.offers > 0 && listing("offers", offerColumns("framework"), { within: { framework: id }, glimpse: 5 }),
    !isRemoved && json("why", { framework: id }).then(why, (error) => complaint(error.message)),
  ]);
  return [
    heading(framework.name || id, badge(framework.state), ownPage(framework.webui_url)),
    facts([
      ["Id", id],
      ["Roles", roles(framework)],
      ["Uses", framework.share > 0 && `${amounts(framework.used)}: a share of ${percent(framework.share)}`],
      ["Holds on offer", amounts(framework.offered)],
      ["User", framework.user],
      ["Principal", framework.principal],
      ["Host", framework.hostname],
      ["Registered", ago(framework.registered)],
      ["Registered again", ago(framework.reregistered)],
      ["Removed", ago(framework.removed)],
      ["Failover timeout", duration(framework.failover_timeout)],
      ["Checkpoints", framework.checkpoint ? "yes" : "no"],
      ["Capabilities", tags(framework.capabilities)],
      ["Labels", labels(framework.labels)],
      ["To remove it", !isRemoved && command`teardown ${id}`],
    ]),
    reasons && section("Why it is not offered more", reasons),
    offers &&
      section(
        "Offers that it holds",
        offers,
        h("a.more", { href: to(["offers"], { framework: id }) }, "All its offers"),
      ),
    section("Tasks", tasks),
  ];
}

// The framework chooses this address, so it may be a `javascript:` one.
const ownPage = (address) =>
  /^https?:\/\//i.test(address) && h("a", { href: address, rel: "noreferrer" }, "Its own page");

function why({ agents, roles }) {
  const rows = Object.entries(roles).flatMap(([role, reasons]) => reasons.map((reason) => ({ role, ...reason })));
  if (!rows.length) return note({ class: "card" }, agents ? "It has no roles." : "The cluster has no agents.");
  const hosts = (row) => {
    const links = row.example_hosts.map((host) => h("a.spaced", { href: to(["agents"], { search: host }) }, host));
    return [
      links,
      row.agents > links.length && h("span.faint.spaced", `and ${number(row.agents - links.length)} more`),
    ];
  };
  const columns = [
    { title: "Role", cell: ({ role }) => roleLink(role) },
    {
      title: "On",
      cell: (row) => h("div.share", bar([["used", 0, row.agents / agents]]), counted(row.agents, "agent")),
    },
    { title: "What stands in the way", class: "prose", cell: ({ text }) => text },
    { title: "Such as", cell: hosts },
  ];
  return table(columns, rows);
}
