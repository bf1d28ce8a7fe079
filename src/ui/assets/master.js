// Everything comes from the master, by GET. What only an agent knows, the master fetches.

const PATIENCE = 30_000;
// A page waits no longer than this for an agent, which may be the very one that hangs.
const AGENT_PATIENCE = 400;

let skew = 0;

export class Refusal extends Error {
  constructor(status, message) {
    super(message || `the master answered with status ${status}`);
    this.status = status;
  }
}

// In seconds, on the master's clock.
export const now = () => Date.now() / 1000 + skew;

export function queryOf(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

// From the origin, because a page that was opened as `http://user:password@host` may not fetch such addresses.
const address = (route, parameters) =>
  new URL(`mesolith/${route}${queryOf(parameters)}`, location.origin + location.pathname).href;

async function get(route, parameters = {}) {
  const options = { redirect: "manual", cache: "no-store", signal: AbortSignal.timeout(PATIENCE) };
  const response = await fetch(address(route, parameters), options);
  // This master no longer leads. It sends the page to the one that does.
  if (response.type === "opaqueredirect") location.reload();
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response;
}

export const json = async (route, parameters) => (await get(route, parameters)).json();

export async function view(name, parameters) {
  const answer = await json(`view/${name}`, parameters);
  if (answer.now) skew = answer.now - Date.now() / 1000;
  return answer;
}

// `site` names an agent, or a task and a `path` in its sandbox.
export const fromAgent = (route, site) => get("relay", { route, ...site });
export const jsonFromAgent = async (route, site) => (await fromAgent(route, site)).json();
export const downloadAddress = (site) => address("relay", { route: "download", ...site });
export const siteOf = (task, path) => ({ framework: task.framework_id, task: task.id, run: task.container_id, path });

// Starts `load` unless it is still under way, waits a moment for it, and returns the latest `{ value, error }`.
export async function aside(memory, key, load) {
  if (!memory.has(key)) memory.set(key, {});
  const slot = memory.get(key);
  slot.work ??= load(slot.value)
    .then((value) => Object.assign(slot, { value, error: null }))
    .catch((error) => Object.assign(slot, { error }))
    .finally(() => (slot.work = null));
  await Promise.race([slot.work, new Promise((resolve) => setTimeout(resolve, AGENT_PATIENCE))]);
  return slot;
}
