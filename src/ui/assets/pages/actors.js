// A daemon serves running totals. This page shows the rates between its last two answers.

import { bar } from "../charts.js";
import { h } from "../dom.js";
import { brief, number, percent } from "../format.js";
import { agentLink } from "../links.js";
import { json, jsonFromAgent, view } from "../master.js";
import { heading, section, table } from "../widgets.js";

const FIRST_SAMPLE = 300;
const COSTLIEST = 15;

export async function actors({ query: { agent } }, memory) {
  const totals = () => (agent ? jsonFromAgent("actors", { agent }) : json("actors"));
  const key = `totals of ${agent}`;
  if (!memory.has(key)) {
    memory.set(key, await totals());
    await new Promise((resolve) => setTimeout(resolve, FIRST_SAMPLE));
  }
  const [before, now, about] = [memory.get(key), await totals(), agent && (await view("agent", { agent }))];
  memory.set(key, now);
  const all = rates(before, now);
  const messages = all.flatMap((actor) => actor.messages).sort((a, b) => b.busy - a.busy || b.total - a.total);
  const whose = about
    ? ["of the agent ", agentLink({ ...about, agent_id: agent })]
    : "of the master. Each agent's page leads to its own.";
  return [
    heading("Actors", h("span.faint", whose)),
    table(ACTOR_COLUMNS, all, { keyOf: ({ name }) => name }),
    section("Costliest messages", table(MESSAGE_COLUMNS, messages.slice(0, COSTLIEST))),
  ];
}

// A count that has fallen, because the daemon has restarted, is taken as unchanged.
function rates(before, now) {
  const nanoseconds = Math.max(now.time_ns - before.time_ns, 1e6);
  const growth = (later, earlier = 0) => Math.max(later - earlier, 0);
  return now.actors.map(({ name: actor, mailbox, waits, messages: totals }) => {
    const earlier = before.actors.find(({ name }) => name === actor);
    const messages = Object.entries(totals).map(([name, { count, handler_ns: spent }]) => ({
      name,
      actor,
      total: count,
      each: spent / count,
      rate: (growth(count, earlier?.messages[name]?.count) / nanoseconds) * 1e9,
      busy: growth(spent, earlier?.messages[name]?.handler_ns) / nanoseconds,
    }));
    const sum = (field) => messages.reduce((sum, message) => sum + message[field], 0);
    const wait = p99(waits.map((count, bucket) => growth(count, earlier?.waits[bucket])));
    return { name: actor, mailbox, messages, total: sum("total"), rate: sum("rate"), busy: sum("busy"), wait };
  });
}

// Bucket n counts waits of less than 2^n microseconds.
function p99(buckets) {
  let above = buckets.reduce((sum, count) => sum + count, 0) / 100;
  const bucket = buckets.findLastIndex((count) => count > 0 && (above -= count) < 0);
  return bucket >= 0 && 2 ** bucket * 1e3;
}

const LOAD_COLUMNS = [
  { title: "Busy", cell: ({ busy }) => h("div.share", bar([["used", 0, busy]]), percent(busy)) },
  { title: "Per second", class: "number", cell: ({ rate }) => number(rate, 1) },
  { title: "In all", class: "number", cell: ({ total }) => number(total) },
];

const ACTOR_COLUMNS = [
  { title: "Actor", class: "rest", cell: ({ name }) => name },
  ...LOAD_COLUMNS,
  { title: "In its mailbox", class: "number", cell: ({ mailbox }) => number(mailbox) },
  { title: "99% wait less than", class: "number", cell: ({ wait }) => (wait ? brief(wait) : "–") },
];

const MESSAGE_COLUMNS = [
  { title: "Message", cell: ({ name }) => name },
  { title: "Actor", class: "rest", cell: ({ actor }) => actor },
  ...LOAD_COLUMNS,
  { title: "Mean time", class: "number", cell: ({ each }) => brief(each) },
];
