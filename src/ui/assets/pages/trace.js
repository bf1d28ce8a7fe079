// What every actor did for a task, as a waterfall.

import { bar, legend } from "../charts.js";
import { h } from "../dom.js";
import { brief, counted, stamp } from "../format.js";
import { aside, siteOf, view } from "../master.js";
import { note, once, table } from "../widgets.js";

// Reading a recorder costs its daemon more than any other view does.
const PAUSE = 5000;
// In nanoseconds. A task's launch and its end are each milliseconds long, and may be days apart. So
// after this long a quiet, a new waterfall begins, with a scale of its own.
const QUIET = 250e6;

export async function trace(task, _, memory) {
  const state = await aside(memory, "trace", () => view("trace", siteOf(task)));
  memory.set("pause", state.work ? null : PAUSE);
  return once(state, ({ spans, notes }) => {
    const part = (burst, at) => {
      const title = at ? `${brief(burst[0].start_ns - spans[0].start_ns)} later` : stamp(burst[0].start_ns / 1e9, 23);
      return h("section.dense", h("h2", title), waterfall(burst));
    };
    const key = legend(["offered", "in the mailbox"], ["used", "being handled"], ["withheld", "failed"]);
    return [
      h("div.controls", { key: "about" }, h("span.faint", counted(spans.length, "span")), key),
      notes.map((text) => note(text)),
      bursts(spans).map(part),
    ];
  });
}

function bursts(spans) {
  const all = [];
  spans.forEach((span, at) => {
    if (at === 0 || span.start_ns - spans[at - 1].start_ns > QUIET) all.push([]);
    all.at(-1).push(span);
  });
  return all;
}

// A span that outlasts the others by far runs off the edge.
function waterfall(spans) {
  const [sent, end] = [(span) => span.start_ns - span.mailbox_ns, (span) => span.start_ns + span.duration_ns];
  const start = Math.min(...spans.map(sent));
  const ends = spans.map(end).filter((time) => time < spans.at(-1).start_ns + QUIET);
  const length = Math.max(spans.at(-1).start_ns, ...ends) - start || 1;
  const byId = new Map(spans.map((span) => [span.span_id, span]));
  // A span stands inside those that caused it and were still open.
  const depth = (span) => {
    const causes = new Set();
    for (let cause = byId.get(span.parent_id); cause && !causes.has(cause); cause = byId.get(cause.parent_id))
      causes.add(cause);
    return [...causes].filter((cause) => cause.daemon === span.daemon && end(cause) >= end(span)).length;
  };
  const trouble = (span) => span.error ?? (span.outcome !== "done" && span.outcome);
  const timeline = (span) => {
    const [queued, begun, ended] = [sent(span), span.start_ns, end(span)].map((time) =>
      Math.min((time - start) / length, 0.997),
    );
    return bar([
      ["offered", queued, begun],
      [trouble(span) ? "withheld" : "used", begun, Math.max(ended, begun + 0.003)],
    ]);
  };
  const columns = [
    { title: "At", class: "number", cell: (span) => brief(span.start_ns - start) },
    { title: "Queued", class: "number", cell: (span) => brief(span.mailbox_ns) },
    { title: "Took", class: "number", cell: (span) => brief(span.duration_ns) },
    { title: "Actor", cell: (span) => span.actor },
    {
      title: "Message or step",
      cell: (span) => ["\u2003".repeat(depth(span)), span.name, trouble(span) && h("div.error", trouble(span))],
    },
    { title: brief(length), class: "rest timeline", cell: timeline },
  ];
  return table(columns, spans);
}
