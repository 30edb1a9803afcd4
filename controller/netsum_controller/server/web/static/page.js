// Polls the controller, and draws each update.

import { chart, total } from "./chart.js";
import { byId, byteRate, clock, count, eventRate, fill, html, percent } from "./dom.js";
import { History } from "./history.js";
import { jobTable } from "./jobs.js";
import { slotMap } from "./slots.js";
import { poolSummary, switchRows } from "./switches.js";

const INTERVAL_MS = 1000;
const TIMEOUT_MS = 5000;
const EVENTS_SHOWN = 200;

const history = new History();
const seen = { instance: "", after: "0" };
let lastAnswer = null;

function totals({ time, status }) {
  const { jobs, slots, waiting } = status;
  const sample = history.samples.at(-1);
  const measured = sample?.end === time;
  const rate = (field, format) => (measured ? format(total(sample, field)) : "–");
  const bytes = measured && total(sample, "bytes");
  const quiet = measured ? "idle" : "measuring";
  const ranks = jobs.reduce((sum, job) => sum + job.world_size, 0);
  const preempted = jobs.reduce((sum, job) => sum + job.preempted, 0);
  return [
    [
      "Running jobs",
      count(jobs.length),
      `with ${count(ranks)} ${ranks === 1 ? "rank" : "ranks"}; ${count(waiting.length)} waiting`,
    ],
    [
      "Slots allocated",
      `${count(slots.allocated)} of ${count(slots.total)}`,
      `${count(slots.in_use)} in use by partial sums`,
    ],
    [
      "Throughput",
      rate("bytes", byteRate),
      bytes ? `${percent(total(sample, "switchBytes"), bytes)} summed in the switch` : quiet,
    ],
    ["Preemptions", rate("preempted", eventRate), `${count(preempted)} so far, in running jobs`],
  ].map(([name, value, note]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, value), html("dd", {}, note)),
  );
}

function addEvents(events) {
  const log = byId("log");
  for (const event of events.slice(-EVENTS_SHOWN)) {
    const when = html("time", { title: new Date(1000 * event.time).toString() }, clock(event.time));
    const subject = html("bdi", {}, event.job || event.subject);
    const text = html("span", {}, event.text);
    log.prepend(html("li", { class: event.failure ? "failure" : "" }, when, subject, text));
  }
  while (log.children.length > EVENTS_SHOWN) log.lastChild.remove();
}

function draw(update) {
  const { time, status, events, instance } = update;
  if (instance !== seen.instance) {
    Object.assign(seen, { instance, after: "0" });
    byId("log").replaceChildren();
    history.interrupt();
  }
  seen.after = events.at(-1)?.number ?? seen.after;
  lastAnswer = time;
  history.add(update);
  addEvents(events);
  fill("fabric", "Policy ", html("b", {}, status.policy), `, ${status.words} words a packet`);
  fill("warnings", status.warnings.map((text) => html("p", { class: "notice warning" }, text)));
  fill("totals", totals(update));
  fill("slots", slotMap(status));
  fill("throughput", chart(history.samples, time, "bytes", byteRate));
  fill("preemptions", chart(history.samples, time, "preempted", eventRate));
  fill("jobs", jobTable(status));
  fill("pool", poolSummary(status));
  fill("switches", switchRows(status));
  byId("switches").parentNode.hidden = status.switches.length < 2;
  fill(
    "waiting",
    status.waiting.map(({ job, group, reason }) =>
      html("li", {}, html("bdi", {}, group ? `${job} / ${group}` : job), html("span", {}, reason)),
    ),
  );
  byId("waiting").parentNode.hidden = !status.waiting.length;
  document.querySelector("main").hidden = false;
  setState("live", "Live");
}

function setState(state, label) {
  document.body.dataset.state = state;
  document.title = state === "live" ? "netsum" : `${label} · netsum`;
  byId("gone").hidden = state === "live";
  fill("state", label);
}

async function read() {
  // A URL that holds a password cannot be fetched. The browser sends the one that it was given.
  const url = new URL(`update?${new URLSearchParams(seen)}`, location.href);
  url.username = url.password = "";
  let response;
  try {
    response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.ok) return await response.json();
  } catch {
    throw new Error("The controller does not answer. Running jobs do not need it.");
  }
  throw new Error(`The controller answers ${response.status}: ${(await response.text()).trim()}`);
}

function lose(error) {
  history.interrupt();
  setState("gone", "Disconnected");
  const age = lastAnswer && ` This is how things stood at ${clock(lastAnswer)}.`;
  fill("gone", error.message, age, " The page keeps trying.");
}

async function poll() {
  try {
    await read().then(draw, lose);
  } finally {
    setTimeout(poll, INTERVAL_MS);
  }
}

poll();
