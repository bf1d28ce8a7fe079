// What every actor did for a task, as a waterfall.

import { bar, legend } from "../charts.js";
import { h } from "../dom.js";
import { brief, counted } from "../format.js";
import { here } from "../links.js";
import { aside, siteOf, view } from "../master.js";
import { note, once, table, tabs } from "../widgets.js";

// Reading a recorder costs its daemon more than any other view does.
const PAUSE = 5000;
// In nanoseconds. A task's launch and its end are each milliseconds long, and may be days apart.
const QUIET = 250e6;

export async function trace(task, { part }, memory) {
  const state = await aside(memory, "trace", () => view("trace", siteOf(task)));
  memory.set("pause", state.work ? null : PAUSE);
  return once(state, ({ spans, notes }) => {
    const all = bursts(spans);
    const chosen = all[part - 1];
    const choice = (burst, at) => [`${burst[0].name}, at ${brief(burst[0].start_ns - spans[0].start_ns)}`, here({ part: at + 1 }), burst === chosen];
    const choices = all.length > 1 && tabs("Parts of the trace", [["All", here({ part: null }), !chosen], ...all.slice(0, 12).map(choice)]);
    const key = legend(["offered", "in the mailbox"], ["used", "being handled"], ["withheld", "failed"]);
    return [
      h("div.controls", { key: "about" }, choices, h("span.faint", counted((chosen ?? spans).length, "span")), key),
      notes.map((text) => note(text)),
      spans.length > 0 && waterfall(chosen ?? spans, Boolean(chosen)),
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

// Of a part, what outlasts it runs off the edge.
function waterfall(spans, isPart) {
  const [sent, end] = [(span) => span.start_ns - span.mailbox_ns, (span) => span.start_ns + span.duration_ns];
  const start = Math.min(...spans.map(sent));
  const ends = spans.map(end).filter((time) => !isPart || time < spans.at(-1).start_ns + QUIET);
  const length = Math.max(spans.at(-1).start_ns, ...ends) - start || 1;
  const byId = new Map(spans.map((span) => [span.span_id, span]));
  // A span stands inside those that caused it and were still open.
  const depth = (span) => {
    const causes = new Set();
    for (let cause = byId.get(span.parent_id); cause && !causes.has(cause); cause = byId.get(cause.parent_id)) causes.add(cause);
    return [...causes].filter((cause) => cause.daemon === span.daemon && end(cause) >= end(span)).length;
  };
  const trouble = (span) => span.error ?? (span.outcome !== "done" && span.outcome);
  const timeline = (span) => {
    const [queued, begun, ended] = [sent(span), span.start_ns, end(span)].map((time) => Math.min((time - start) / length, 0.997));
    return bar([["offered", queued, begun], [trouble(span) ? "withheld" : "used", begun, Math.max(ended, begun + 0.003)]]);
  };
  const columns = [
    { title: "At", class: "number", cell: (span) => brief(span.start_ns - start) },
    { title: "Queued", class: "number", cell: (span) => brief(span.mailbox_ns) },
    { title: "Took", class: "number", cell: (span) => brief(span.duration_ns) },
    { title: "Actor", cell: (span) => span.actor },
    { title: "Message or step", cell: (span) => ["\u2003".repeat(depth(span)), span.name, trouble(span) && h("div.error", trouble(span))] },
    { title: brief(length), class: "rest timeline", cell: timeline },
  ];
  return h("div.dense", { key: "waterfall" }, table(columns, spans));
}
