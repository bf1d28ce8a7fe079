import { h } from "../dom.js";
import { ago, duration, stamp } from "../format.js";
import { to } from "../links.js";
import { countColumn, listing } from "../listing.js";
import { view } from "../master.js";
import { badge, command, complaint, heading, note, section, table } from "../widgets.js";
import { hostColumn, stateColumn } from "./agents.js";

const AGENT_COLUMNS = [
  hostColumn,
  stateColumn,
  { title: "Draining since", cell: (agent) => ago(agent.drain_started) },
  countColumn("Tasks left", "tasks"),
  { title: "To put it back", class: "prose", cell: (agent) => command`drain ${agent.id} --undo` },
];

export async function maintenance() {
  const within = { state: "draining,drained,deactivated" };
  const [agents, windows] = await Promise.all([
    listing("agents", AGENT_COLUMNS, { within, glimpse: 200, empty: "No agent is draining or deactivated." }),
    Promise.all([view("maintenance"), view("frameworks", { limit: 500 })]).then(schedule, (error) =>
      complaint(error.message),
    ),
  ]);
  return [heading("Maintenance"), section("Agents out of service", agents), section("Schedule", windows)];
}

function schedule([
  {
    schedule: { windows = [] },
    status,
  },
  frameworks,
]) {
  const { draining_machines: draining = [], down_machines: down = [] } = status;
  const name = ({ hostname = "", ip = "" }) => `${hostname.toLowerCase()} ${ip}`.trim();
  const [answers, downed] = [
    new Map(draining.map(({ id, statuses }) => [name(id), statuses])),
    new Set(down.map(name)),
  ];
  const rows = windows.flatMap(({ machine_ids: machines = [], unavailability: { start, duration: length } }) =>
    machines.map((machine) => ({
      machine,
      start: start.nanoseconds / 1e9,
      seconds: length && length.nanoseconds / 1e9,
    })),
  );
  if (!rows.length) return note({ class: "card" }, "No maintenance is scheduled.");
  const answer = ({ framework_id: { value: id }, status }) =>
    h(
      "div",
      badge(status.toLowerCase()),
      h("a.spaced", { href: to(["frameworks", id]) }, frameworks.rows.find((row) => row.id === id)?.name || id),
    );
  const columns = [
    {
      title: "Machine",
      cell: ({ machine }) =>
        h("a.open", { href: to(["agents"], { search: machine.hostname ?? machine.ip }) }, name(machine)),
    },
    { title: "State", cell: ({ machine }) => badge(downed.has(name(machine)) ? "down" : "scheduled") },
    { title: "From", cell: ({ start }) => [h("span", stamp(start)), h("span.faint.spaced", ago(start))] },
    { title: "For", cell: ({ seconds }) => (seconds === undefined ? "no set time" : duration(seconds)) },
    {
      title: "What frameworks have answered",
      class: "prose",
      cell: ({ machine }) => answers.get(name(machine))?.map(answer),
    },
  ];
  return table(
    columns,
    rows.sort((a, b) => a.start - b.start),
  );
}
