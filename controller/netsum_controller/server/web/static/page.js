// Polls the controller, and draws each update.

import { chart } from "./chart.js";
import { byId, byteRate, eventRate, fill, html, moment } from "./dom.js";
import { History } from "./history.js";
import { endedTable, runningTable, teamTable } from "./jobs.js";
import { slotMap } from "./slots.js";
import { poolSummary, switchRows } from "./switches.js";
import { totals } from "./totals.js";

const INTERVAL_MS = 1000;
const TIMEOUT_MS = 5000;
const EVENTS_SHOWN = 200;

const history = new History();
const seen = { instance: "", after: "0" };
// What the reader has chosen: one job for the charts, and whether to list every ended job.
const chosen = { job: null, allEnded: false };
let last = null;

function addEvents(events) {
  const log = byId("log");
  for (const { time, job, team, subject, text, actor, failure } of events.slice(-EVENTS_SHOWN)) {
    const about = job || (subject === "team" && team ? `team ${team}` : subject);
    const by = actor && html("small", {}, "by ", html("bdi", {}, actor));
    const mark = failure && html("b", { class: "mark", role: "img", "aria-label": "Failure" }, "!");
    const line = html("span", {}, mark, html("bdi", {}, text), by && " ", by);
    const kind = { class: failure ? "failure" : "" };
    log.prepend(html("li", kind, moment(time), html("bdi", {}, about), line));
  }
  while (log.children.length > EVENTS_SHOWN) log.lastChild.remove();
}

function step({ text, command }) {
  const copy = html("button", { class: "copy" }, "Copy");
  return [
    html("p", {}, text),
    command && html("div", { class: "command" }, html("code", {}, command), copy),
  ];
}

// Fills a section, which is hidden unless it is wanted.
function section(id, wanted, content) {
  byId(id).closest("section").hidden = !wanted;
  fill(id, wanted ? content() : []);
}

function draw() {
  const { time, status, first_job = [] } = last;
  const { jobs, recent, teams, switches, waiting } = status;
  fill("fabric", "Policy ", html("b", {}, status.policy), `, ${status.words} words a packet`);
  const parameters = Object.keys(status.parameters).sort();
  fill("parameters", parameters.map((name) => html("li", {}, `${name}=${status.parameters[name]}`)));
  fill("warnings", status.warnings.map((text) => html("p", { class: "notice warning" }, text)));
  fill("totals", totals(status, history));
  section("first-job", !jobs.length, () => first_job.flatMap(step));
  section("jobs", jobs.length, () => runningTable(jobs, history.latest?.doubt));
  section("waiting", waiting.length, () =>
    waiting.map(({ job, group, reason }) =>
      html("li", {}, html("bdi", {}, group ? `${job} / ${group}` : job), html("span", {}, reason)),
    ),
  );
  const { samples } = history;
  const active = jobs.length || samples.some(({ rates }) => rates.size);
  section("throughput", active, () => chart(samples, time, "bytes", byteRate, chosen.job));
  section("preemptions", active, () => chart(samples, time, "preempted", eventRate, chosen.job));
  section("slots", jobs.length, () => slotMap(status));
  section("teams", teams.length, () => teamTable(teams));
  fill("pool", poolSummary(status));
  section("switches", switches.length > 1 || switches.some(({ up }) => !up), () => switchRows(status));
  section("ended", recent.length, () => endedTable(recent, chosen.allEnded));
  document.querySelector("main").hidden = false;
}

function take(update) {
  if (update.instance !== seen.instance) {
    Object.assign(seen, { instance: update.instance, after: "0" });
    byId("log").replaceChildren();
    history.interrupt();
  }
  seen.after = update.events.at(-1)?.number ?? seen.after;
  history.add(update);
  addEvents(update.events);
  last = update;
  draw();
  setState("live", "Live");
}

function setState(state, label) {
  document.body.dataset.state = state;
  document.title = state === "live" ? "netsum" : `${label} · netsum`;
  byId("gone").hidden = byId("reason").hidden = state === "live";
  fill("state", label);
}

// The page cannot tell a stopped controller from a broken network, and knows of the switch only
// what the controller told it.
function silence() {
  const text = "The controller does not answer: it has stopped, or this page cannot reach it.";
  if (!last?.status.jobs.length || typeof last.embedded_switch !== "boolean") return text;
  return last.embedded_switch
    ? `${text} If it has stopped, so has its switch, and jobs that have no other switch cannot finish their sums.`
    : `${text} Its switch runs apart from it, and running jobs can go on while that switch does.`;
}

async function read() {
  // A URL that holds a password cannot be fetched. The browser sends the one that it was given.
  const url = new URL(`update?${new URLSearchParams(seen)}`, location.href);
  url.username = url.password = "";
  let response, refusal;
  try {
    response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.ok) return await response.json();
    refusal = await response.text();
  } catch {
    throw new Error(silence());
  }
  throw new Error(`The server answers ${response.status}: ${refusal.trim().slice(0, 300)}`);
}

function lose(error) {
  history.interrupt();
  setState("gone", "Disconnected");
  const age = last ? [" This is how things stood on ", moment(last.time), "."] : [];
  fill("gone", html("b", {}, "Disconnected."), age);
  fill("reason", error.message, " The page keeps trying.");
}

async function poll() {
  try {
    await read().then(take, lose);
  } catch (error) {
    lose(new Error("The controller's answer cannot be shown. After an upgrade, reload."));
    throw error;
  } finally {
    setTimeout(poll, INTERVAL_MS);
  }
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (!button) return;
  if (button.matches(".copy")) {
    // Unlike navigator.clipboard, this also works on a page that is served without TLS.
    getSelection().selectAllChildren(button.previousSibling);
    if (document.execCommand("copy")) button.textContent = "Copied";
    return;
  }
  if (button.id === "older") chosen.allEnded = !chosen.allEnded;
  else chosen.job = chosen.job === button.dataset.job ? null : button.dataset.job;
  getSelection().removeAllRanges();
  draw();
});

poll();
