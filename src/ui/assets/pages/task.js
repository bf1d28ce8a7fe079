import { h } from "../dom.js";
import { ago, brief, stamp, words } from "../format.js";
import { agentLink, frameworkLink, roleLink, toTask } from "../links.js";
import { view } from "../master.js";
import { badge, command, facts, heading, labels, note, section, table, tabs, tags } from "../widgets.js";
import { files } from "./files.js";
import { log } from "./log.js";
import { trace } from "./trace.js";

const TABS = [
  { title: "Summary", name: undefined, show: summary },
  { title: "stdout", name: "stdout", show: (task, _, memory) => log(task, "stdout", memory) },
  { title: "stderr", name: "stderr", show: (task, _, memory) => log(task, "stderr", memory) },
  { title: "Files", name: "files", show: files },
  { title: "Trace", name: "trace", show: trace },
];

export async function task({ path: [, framework, id, name], query }, memory) {
  const task = { ...(await view("task", { framework, task: id, run: query.run })), run: query.run };
  const tab = TABS.find((each) => each.name === name) ?? TABS[0];
  return [
    heading(
      task.id,
      badge(task.state, task.mesos_state),
      h("span.faint", task.name !== task.id && task.name, " of ", frameworkLink(task), " on ", agentLink(task)),
    ),
    tabs(
      "About this task",
      TABS.map((each) => [each.title, toTask(task, each.name), each === tab]),
    ),
    await tab.show(task, query, memory),
  ];
}

function summary(task) {
  const about = facts([
    ["Name", task.name],
    ["Role", roleLink(task.role)],
    ["Resources", task.all_resources],
    ["Limits", task.limits],
    ["Image", task.image],
    ["Addresses", tags(task.addresses)],
    ["User", task.user],
    ["Executor", task.executor_id],
    ["Container", task.container_id],
    ["Labels", labels(task.labels)],
    [
      "A shell in it",
      task.mesos_state === "TASK_RUNNING" && command`exec -it ${task.id} --framework ${task.framework_id} -- sh`,
    ],
  ]);
  const health = ({ healthy }) => healthy !== null && h("span.spaced", badge(healthy ? "healthy" : "unhealthy"));
  const columns = [
    { title: "Time", cell: ({ time }) => time && [h("span", stamp(time, 23)), h("span.faint.spaced", ago(time))] },
    {
      title: "After",
      class: "number",
      cell: ({ time }) => time > task.history[0].time && brief((time - task.history[0].time) * 1e9),
    },
    { title: "State", cell: (status) => [badge(words(status.state), status.state), health(status)] },
    { title: "Source", cell: (status) => words(status.source) },
    { title: "Reason", cell: (status) => words(status.reason) },
    {
      title: "Message",
      class: "prose",
      cell: (status) => [status.message, status.check && h("code.spaced", JSON.stringify(status.check))],
    },
  ];
  const history = task.history.length
    ? table(columns, task.history)
    : note({ class: "card" }, "Its agent has not reported on it yet.");
  return [about, section("History", history)];
}
