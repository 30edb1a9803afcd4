// What the page remembers between updates: each job's rates, and how far they can be trusted.

export const KEPT_SECONDS = 300;
const WORD_BYTES = 4;
// JSON carries 64-bit numbers as strings.
const COUNTS = ["switch_chunks", "reducer_chunks", "preempted", "retransmits"];

// Why the update's counts are not all of this moment, if they are not.
function doubtAbout({ status, late_counts }) {
  const lent = (each) => ["spare", "worker"].includes(each.role);
  const down = status.switches.some((each) => !each.up && (each.groups || !lent(each)));
  if (down) return "a switch is down";
  return late_counts ? "a switch's counts are late" : "";
}

export class History {
  // Oldest first. Each has the rates, by job, from `start` to `end`, and any `doubt` about them.
  samples = [];
  // About the last update's counts.
  doubt = "";
  #jobs = new Map();
  #time = null;

  // No rate is measured across a gap.
  interrupt() {
    this.#time = null;
  }

  // The sample that ends with the last update, if there is one.
  get latest() {
    return this.samples.findLast(({ end }) => end === this.#time);
  }

  // Gives every job in the update numeric counts, a `key`, a CSS `colour` and its `rates`.
  add(update) {
    const { time, status } = update;
    const jobs = new Map();
    for (const job of [...status.recent, ...status.jobs]) {
      job.key = JSON.stringify([job.name, job.started]);
      job.colour = `var(--job-${job.colour})`;
      for (const name of COUNTS) job[name] = Number(job[name]);
      jobs.set(job.key, job);
    }
    const doubt = doubtAbout(update);
    if (this.#time !== null && time > this.#time) {
      const rates = new Map();
      for (const [key, job] of jobs) {
        job.rates = measure(this.#jobs.get(key), job, time - this.#time, status.words);
        if (job.rates.bytes || job.rates.preempted) rates.set(key, job.rates);
      }
      const late = this.doubt && "counts are catching up";
      this.samples.push({ start: this.#time, end: time, rates, doubt: doubt || late });
    }
    this.samples = this.samples.filter(({ end }) => time - KEPT_SECONDS < end && end <= time);
    // A controller that has restarted may have picked other colours.
    for (const { rates } of this.samples) {
      for (const [key, each] of rates) each.colour = jobs.get(key)?.colour ?? each.colour;
    }
    this.doubt = doubt;
    this.#jobs = jobs;
    this.#time = time;
  }
}

function measure(before, job, seconds, words) {
  const rate = (name) => Math.max(0, job[name] - (before?.[name] ?? 0)) / seconds;
  return {
    name: job.name,
    colour: job.colour,
    bytes: (rate("switch_chunks") + rate("reducer_chunks")) * words * WORD_BYTES,
    switchBytes: rate("switch_chunks") * words * WORD_BYTES,
    preempted: rate("preempted"),
  };
}

export const total = (sample, field) =>
  [...sample.rates.values()].reduce((sum, rates) => sum + rates[field], 0);

// A rate in words. When counts are missing, one of zero says nothing.
export function stated(rate, doubt, format) {
  if (!doubt) return format(rate);
  return rate ? `about ${format(rate)}` : "unknown";
}
