import { h } from "../dom.js";
import { ago, RESOURCES } from "../format.js";
import { agentLink, roleLink, to } from "../links.js";
import { amountColumn, listing } from "../listing.js";
import { badge, clipped, heading } from "../widgets.js";

const holder = (offer) => h("a.open", { href: to(["frameworks", offer.framework_id]) }, offer.framework);

const COLUMNS = [
  { title: "Held by", sort: "framework", cell: (offer) => clipped(offer.framework, holder(offer)) },
  { title: "Agent", sort: "host", cell: (offer) => clipped(offer.host, agentLink(offer)) },
  { title: "Role", sort: "role", cell: ({ role }) => clipped(role, roleLink(role)) },
  {
    title: "Made",
    sort: "made",
    cell: ({ made, state }) => [ago(made), state === "stale" && h("span.spaced", badge(state))],
  },
  ...RESOURCES.map((name) => amountColumn(name, "resources")),
  { title: "Id", class: "rest faint", cell: ({ id }) => clipped(id) },
];

export const offerColumns = (without) => COLUMNS.filter(({ sort }) => !without || sort !== without);

export const offers = async () => [
  heading(
    "Offers",
    h("span.faint", "Nobody else can have what a framework holds. After a minute an offer counts as stale."),
  ),
  await listing("offers", offerColumns(), {
    hint: "Search frameworks, hosts, roles",
    empty: "No offer is outstanding.",
  }),
];
