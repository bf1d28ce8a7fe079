// Numbers and times, in the units that people would use.

import { h } from "./dom.js";
import { now } from "./master.js";

export const RESOURCES = ["cpus", "mem", "disk", "gpus"];
export const TITLES = { cpus: "CPUs", mem: "Memory", disk: "Disk", gpus: "GPUs" };

const formats = [0, 1, 2, 3].map((digits) => new Intl.NumberFormat("en", { maximumFractionDigits: digits }));

export const number = (value, digits = 0) => formats[digits].format(value);
export const percent = (fraction) => `${number(fraction * 100, fraction < 0.1 ? 1 : 0)}%`;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function scaled(value, units) {
  const [scale, unit] = units.findLast(([scale]) => value >= scale) ?? units[0];
  return `${number(value / scale, value / scale < 10 ? 1 : 0)}\u00a0${unit}`;
}

export const bytes = (value) =>
  scaled(
    value,
    ["B", "KiB", "MiB", "GiB", "TiB", "PiB"].map((unit, at) => [1024 ** at, unit]),
  );
export const duration = (seconds) =>
  scaled(seconds, [
    [1, "s"],
    [60, "min"],
    [3600, "h"],
    [86400, "d"],
  ]);
export const brief = (nanoseconds) =>
  scaled(nanoseconds, [
    [1e3, "µs"],
    [1e6, "ms"],
    [1e9, "s"],
    [6e10, "min"],
    [3.6e12, "h"],
  ]);

export function amount(name, value = 0) {
  const isInMebibytes = name === "mem" || name === "disk";
  return isInMebibytes && value ? bytes(value * 2 ** 20) : number(value, value < 1 ? 3 : value < 100 ? 2 : 0);
}

export const amounts = (all) =>
  Object.entries(all)
    .map(([name, value]) => `${amount(name, value)} ${name}`)
    .join(", ");

// In the browser's time zone, in a form that sorts.
export function stamp(seconds, length = 19) {
  const time = new Date(seconds * 1000);
  const local = new Date(time - time.getTimezoneOffset() * 60_000);
  return Number.isNaN(+local) ? "an invalid time" : local.toISOString().replace("T", " ").slice(0, length);
}

export function ago(seconds) {
  if (!seconds) return null;
  const passed = Math.round(now() - seconds);
  return h(
    "time",
    { title: stamp(seconds) },
    passed < -1 ? `in ${duration(-passed)}` : `${duration(Math.max(passed, 0))} ago`,
  );
}

// "REASON_COMMAND_EXECUTOR_FAILED" becomes "command executor failed".
export const words = (name) =>
  name
    ?.replace(/^[A-Z]+_/, "")
    .replaceAll("_", " ")
    .toLowerCase();

export const quoted = (word) => (/^[\w.:@/-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
