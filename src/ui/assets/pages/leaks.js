// Each agent keeps its own ledger. The master knows only what each one withholds.

import { h } from "../dom.js";
import { amounts, counted, duration, number, quoted } from "../format.js";
import { to } from "../links.js";
import { aside, jsonFromAgent, view } from "../master.js";
import { badge, heading, note, once, table } from "../widgets.js";

const MOST_ASKED = 20;
const PAUSE = 5000;

export async function leaks(_, memory) {
  const { rows, count } = await view("agents", { sort: "-withheld", limit: MOST_ASKED });
  const withholds = (agent) => Object.keys(agent.withheld).length > 0;
  const asked = rows.filter((agent) => withholds(agent) || (agent.connected && count <= MOST_ASKED));
  const states = await Promise.all(
    asked.map(({ id }) => aside(memory, id, () => jsonFromAgent("leaks", { agent: id }))),
  );
  memory.set("pause", states.some(({ work }) => work) ? null : PAUSE);
  const report = (agent, at) =>
    (withholds(agent) || states[at].value?.leaks.length !== 0) &&
    h(
      "section",
      { key: agent.id },
      h(
        "div.heading",
        h("h2", h("a", { href: to(["agents", agent.id]) }, agent.host)),
        withholds(agent) && h("span.faint", `withholds ${amounts(agent.withheld)}`),
      ),
      once(states[at], (answer) => ledger(agent, answer)),
    );
  const reports = asked.map(report).filter(Boolean);
  const scope = `Of ${counted(count, "agent")}, only those that withhold something are asked, and at most ${MOST_ASKED}. Each agent's page has its own leaks.`;
  return [
    heading(
      "Leaks",
      h("span.faint", "What a failed cleanup still holds is kept out of offers until a retry succeeds."),
    ),
    reports.length ? reports : note({ class: "card" }, "Nothing is leaked."),
    count > MOST_ASKED && note(scope),
  ];
}

export function ledger(agent, { leaks }) {
  if (!leaks.length)
    return note(
      { class: "card" },
      "Nothing is leaked. Tasks that are being killed, and disk operations, withhold resources too.",
    );
  const step = ({ stage, part, outcome, error }) =>
    h("div", badge(outcome), h("b.spaced", stage), h("span.spaced", error ?? part));
  const columns = [
    {
      title: "Container",
      cell: (leak) =>
        h("a.open", { href: to(["tasks"], { search: leak.container_id.split(".").at(-1) }) }, leak.container_id),
    },
    { title: "Withholds", cell: ({ withheld }) => withheld || "nothing" },
    { title: "Tries", class: "number", cell: ({ tries }) => number(tries) },
    { title: "Next try", cell: (leak) => `in ${duration(Math.round(leak.next_try_in_secs))}` },
    { title: "What is left to do", class: "prose", cell: ({ steps }) => steps.map(step) },
  ];
  return [
    table(columns, leaks, { keyOf: (leak) => leak.container_id }),
    note("To try again now: ", h("code.command", `mesolith leaks --retry --agent ${quoted(agent.address)}`)),
  ];
}
