// The tables of running jobs, of ended jobs and of teams.

import { byteRate, count, duration, html, jobName, moment, percent, table, tag } from "./dom.js";
import { stated } from "./history.js";

const FINISHED_SHOWN = 5;

// The words are the controller's. The page only marks those that name a problem.
function verdict(job) {
  const { cause = "", text = "" } = job.verdict ?? {};
  const line = (kind, ...content) => html("p", { class: `verdict ${kind}` }, ...content);
  if (cause === "failed" || job.failure) {
    const mark = !("ended" in job) && tag("failure", "failed");
    return line("problem", mark, cause === "failed" ? text : job.failure);
  }
  if (!text || (cause === "unknown" && "ended" in job)) return null;
  if (["healthy", "unknown"].includes(cause)) return line("", text);
  return line("problem", tag("warning", cause.replaceAll("_", " ")), text);
}

const identity = (jobs) => ({
  Job: jobName,
  ...(jobs.some((job) => job.team) && { Team: (job) => job.team && html("bdi", {}, job.team) }),
  Ranks: (job) => count(job.world_size),
});

const TOTALS = {
  "In switch": (job) => percent(job.switch_chunks, job.switch_chunks + job.reducer_chunks),
  Preempted: (job) => count(job.preempted),
  Retransmits: (job) => count(job.retransmits),
  Time: (job) => duration(job.seconds),
};

function slots({ evicted, slots, borrowed }) {
  if (evicted) return tag("warning", "evicted");
  return count(slots) + (borrowed ? `+${count(borrowed)}` : "");
}

export function runningTable(jobs, doubt) {
  const columns = {
    ...identity(jobs),
    Slots: slots,
    Priority: (job) => count(job.priority),
    Weight: (job) => String(job.settings.weight),
    Throughput: (job) => job.rates && stated(job.rates.bytes, doubt, byteRate),
    ...TOTALS,
  };
  return table(jobs, columns, verdict);
}

// Every failed job, and the last few of the others unless the reader asks for `all`.
export function endedTable(recent, all) {
  const jobs = recent.toReversed();
  const older = jobs.filter((job) => !job.failure).slice(FINISHED_SHOWN);
  const columns = {
    ...identity(jobs),
    ...TOTALS,
    Started: (job) => moment(job.started),
    Ended: (job) => moment(job.ended),
    Result: (job) => (job.failure ? tag("failure", "failed") : "finished"),
  };
  const label = `${all ? "Hide" : "Show"} ${count(older.length)} more that finished`;
  return [
    table(all ? jobs : jobs.filter((job) => !older.includes(job)), columns, verdict),
    older.length > 0 && html("button", { id: "older", "aria-expanded": all }, label),
  ];
}

export function teamTable(teams) {
  const limit = (name) => ({ settings = {} }) => (name in settings ? count(settings[name]) : "none");
  return table(teams, {
    Team: (team) => html("bdi", {}, team.name),
    Weight: (team) => String(team.settings?.weight ?? "from its jobs"),
    Jobs: (team) => count(team.jobs),
    Slots: (team) => count(team.slots),
    "Slot limit": limit("max_slots"),
    Groups: (team) => count(team.groups),
    "Group limit": limit("max_groups"),
    "Priority limit": limit("max_priority"),
  });
}
