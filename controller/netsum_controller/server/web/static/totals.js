// The four figures at the top of the page.

import { byteRate, count, counted, eventRate, html, percent } from "./dom.js";
import { stated, total } from "./history.js";

const sum = (jobs, field) => jobs.reduce((sum, job) => sum + job[field], 0);

function jobsNote({ jobs, waiting, recent }) {
  const failed = recent.filter((job) => job.failure).length;
  return [
    counted(sum(jobs, "world_size"), "rank"),
    waiting.length > 0 && `; ${counted(waiting.length, "group")} waiting`,
    failed > 0 && "; ",
    failed > 0 && html("a", { class: "failure", href: "#ended-jobs" }, `${count(failed)} failed earlier`),
  ];
}

function slotsNote({ slots, retired_slots }, doubt) {
  const use = doubt ? "use unknown" : `${count(slots.in_use)} in use by partial sums`;
  return retired_slots.length ? `${use}; ${count(retired_slots.length)} retired` : use;
}

export function totals(status, history) {
  const sample = history.latest;
  const doubt = history.doubt || sample?.doubt;
  const rate = (field, format) =>
    sample || doubt ? stated(sample && total(sample, field), doubt, format) : "–";
  const bytes = sample && total(sample, "bytes");
  const share = bytes && `${percent(total(sample, "switchBytes"), bytes)} summed in a switch`;
  const preempted = `${count(sum(status.jobs, "preempted"))} counted in running jobs`;
  return [
    ["Running jobs", count(status.jobs.length), jobsNote(status)],
    [
      "Slots allocated",
      `${count(status.slots.allocated)} of ${count(status.slots.total)}`,
      slotsNote(status, history.doubt),
    ],
    ["Throughput", rate("bytes", byteRate), doubt || share || (sample ? "idle" : "measuring")],
    ["Preemptions", rate("preempted", eventRate), preempted],
  ].map(([name, value, note]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, value), html("dd", {}, note)),
  );
}
