// The table of running jobs, followed by the last to finish.

import { byteRate, count, duration, empty, html, jobName, percent, tag } from "./dom.js";

const RECENT_SHOWN = 5;

function state(job, running) {
  if (job.failure) return [tag("failure", "failed"), html("small", {}, job.failure)];
  if (!running) return "finished";
  return job.evicted ? tag("warning", "evicted") : "running";
}

const COLUMNS = {
  Ranks: (job) => count(job.world_size),
  Slots: (job, running) => running && count(job.slots) + (job.borrowed ? `+${count(job.borrowed)}` : ""),
  Priority: (job, running) => running && count(job.priority),
  Weight: (job, running) => running && String(job.settings?.weight ?? 1),
  Throughput: (job, running) => running && job.rates && byteRate(job.rates.bytes),
  "In switch": (job) => percent(job.switch_chunks, job.switch_chunks + job.reducer_chunks),
  Preempted: (job) => count(job.preempted),
  Retransmits: (job) => count(job.retransmits),
  Straggler: (job) => "straggler" in job && tag("warning", `rank ${job.straggler}`),
  Time: (job) => duration(job.seconds),
  State: state,
};

function row(job, running) {
  return html(
    "tr",
    { class: running ? "running" : "finished" },
    html("th", { scope: "row" }, jobName(job)),
    Object.entries(COLUMNS).map(([name, cell]) =>
      html("td", { "data-column": name }, cell(job, running) || "–"),
    ),
  );
}

export function jobTable({ jobs, recent }) {
  const rows = [
    ...jobs.map((job) => row(job, true)),
    ...recent.slice(-RECENT_SHOWN).reverse().map((job) => row(job, false)),
  ];
  if (!rows.length) {
    const command = html("code", {}, "netsum run -n 2 -- python train.py");
    return empty("No jobs yet. With NETSUM_CONTROLLER set, start one: ", command);
  }
  const names = ["Job", ...Object.keys(COLUMNS)].map((name) => html("th", { scope: "col" }, name));
  return html("table", {}, html("thead", {}, html("tr", {}, names)), html("tbody", {}, rows));
}
