// What the page remembers between updates: each job's colour, and its rates.

export const KEPT_SECONDS = 300;
const COLOURS = 8;
const WORD_BYTES = 4;
// JSON carries 64-bit numbers as strings.
const COUNTS = ["switch_chunks", "reducer_chunks", "preempted", "retransmits"];

export class History {
  // Oldest first. Each has the rates, by job, from `start` to `end`.
  samples = [];
  #jobs = new Map();
  #time = null;

  // No rate is measured across a gap.
  interrupt() {
    this.#time = null;
  }

  // Gives every job in the update numeric counts, a `colour` and its `rates`.
  add({ time, status }) {
    const all = [...status.recent, ...status.jobs];
    for (const job of all) {
      job.key = JSON.stringify([job.name, job.launch]);
      job.colour = this.#jobs.get(job.key)?.colour;
      for (const name of COUNTS) job[name] = Number(job[name]);
    }
    for (const job of status.jobs) job.colour ??= rarestColour(status.jobs, all);
    for (const job of status.recent) job.colour ??= "var(--faint)";

    const jobs = new Map(all.map((job) => [job.key, job]));
    if (this.#time !== null && time > this.#time) {
      const rates = new Map();
      for (const [key, job] of jobs) {
        job.rates = measure(this.#jobs.get(key), job, time - this.#time, status.words);
        if (job.rates.bytes || job.rates.preempted) rates.set(key, job.rates);
      }
      this.samples.push({ start: this.#time, end: time, rates });
    }
    this.samples = this.samples.filter(({ end }) => time - KEPT_SECONDS < end && end <= time);
    this.#jobs = jobs;
    this.#time = time;
  }
}

function rarestColour(running, all) {
  const colours = Array.from({ length: COLOURS }, (_, index) => `var(--job-${index})`);
  const users = (jobs, colour) => jobs.filter((job) => job.colour === colour).length;
  const cost = (colour) => users(running, colour) * all.length + users(all, colour);
  return colours.reduce((best, colour) => (cost(colour) < cost(best) ? colour : best));
}

function measure(before, job, seconds, words) {
  // Counts go back only when a new job has taken the name.
  const same = before && COUNTS.every((name) => before[name] <= job[name]);
  const rate = (name) => (job[name] - (same ? before[name] : 0)) / seconds;
  return {
    name: job.name,
    colour: job.colour,
    bytes: (rate("switch_chunks") + rate("reducer_chunks")) * words * WORD_BYTES,
    switchBytes: rate("switch_chunks") * words * WORD_BYTES,
    preempted: rate("preempted"),
  };
}
