// The end of a file in a sandbox, followed as it grows and is rotated.

import { h } from "../dom.js";
import { bytes } from "../format.js";
import { aside, downloadAddress, fromAgent, siteOf } from "../master.js";
import { note, once } from "../widgets.js";

const TAIL = 128 * 1024;
// In characters. Older text is let go, so that a page can stay open.
const MOST_KEPT = 1024 * 1024;
const PAUSE = 1000;
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

export async function log(task, name, memory) {
  const [site, path] = [siteOf(task, name), `${task.container_id}/${name}`];
  memory.set("pause", PAUSE);
  const state = await aside(memory, path, (earlier) => readOn(site, earlier));
  const download = h("a.more", { href: downloadAddress(site), download: "" }, "Download");
  return once(state, (log) => {
    // One stray byte must not hide a task's output.
    const isBinary = !/^std(out|err)/.test(name) && log.pieces.some(({ text }) => text?.includes("\0"));
    const remark = log.isCut
      ? "Only the latest part is shown. The rest is in the download, and in any rotated files."
      : `${bytes(log.read)} so far.`;
    return [
      h("div.controls", { key: "about" }, h("span.faint", isBinary ? "This file is not text." : remark), download),
      !isBinary && text(log, path),
    ];
  });
}

function text(log, path) {
  if (!log.pieces.length) return note({ class: "card" }, "It is empty.");
  const onscroll = ({ target }) => (log.isFollowed = target.scrollHeight - target.scrollTop - target.clientHeight < 24);
  const after = (element) => log.isFollowed && (element.scrollTop = element.scrollHeight);
  const piece = ({ key, text }) =>
    text === undefined ? h("mark", { key }, "Some output is left out here.") : h("span", { key }, text);
  return h("pre.log.card", { key: path, tabindex: 0, onscroll, after }, log.pieces.map(piece));
}

async function readOn(site, log = { pieces: [], count: 0, read: 0, decoder: new TextDecoder(), isFollowed: true }) {
  // A task may write faster than a page can show. Then the page skips ahead.
  const { isBehind } = log;
  const response = await fromAgent("log", { ...site, cursor: isBehind ? null : log.cursor, tail: TAIL });
  const data = await response.arrayBuffer();
  if (response.headers.has("Mesolith-Gap")) {
    log.isCut = true;
    if (log.pieces.length) log.pieces.push({ key: log.count++ });
  } else if (isBehind) log.pieces = [];
  const text = log.decoder.decode(data, { stream: true }).replace(TERMINAL_CODES, "");
  if (text) log.pieces.push({ key: log.count++, text });
  log.read += data.byteLength;
  log.cursor = response.headers.get("Mesolith-Cursor");
  log.isBehind = !response.headers.has("Mesolith-End") && data.byteLength > 2 * TAIL;
  let kept = log.pieces.reduce((sum, { text = "" }) => sum + text.length, 0);
  while (kept > MOST_KEPT && log.pieces.length > 1) {
    kept -= log.pieces.shift().text?.length ?? 0;
    log.isCut = true;
  }
  return log;
}
