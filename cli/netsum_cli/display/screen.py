"""What `netsum top` draws."""

import textwrap
from collections import deque
from collections.abc import Iterator, Sequence

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from netsum.control.records import Event, JobStatus, Status, Update
from netsum_cli.display.descriptions import (
    end_time,
    event_line,
    job_slots,
    policy_line,
    slot_summary,
    state_and_trouble,
    trouble,
    waiting_lines,
)
from netsum_cli.display.switches import pool_members, pool_table
from netsum_cli.display.tables import byte_rate, format_table, printable, short_names, switch_share
from netsum_protocol.wire import WORD_BYTES

_COLOURS = ("blue", "yellow", "green", "magenta", "cyan", "bright_blue", "bright_magenta")
_EVENTS_SHOWN = 8
_FAILURES_SHOWN = 3
_MOST_LINES = 4
"""For one verdict on a terminal."""
_NAME_WIDTH, _TEAM_WIDTH = 18, 12
_MAP_WIDTH = 48
_OTHER_LINES, _POOL_LINES = 13, 3
"""For the headings and a few events, and around the pool's rows."""
_HEADER = ("job", "team", "ranks", "slots", "prio", "throughput", "in switch", "preempted/s")
_OWN, _SHARED, _PREEMPTIBLE, _NONE = "#=/."
_KEY = f"{_OWN} its own  {_SHARED} shared  {_PREEMPTIBLE} preemptible"


def lane(job: JobStatus, status: Status, width: int) -> str:
    """The job's slots as width characters. Each shows the most contested that it covers."""
    total = status.slots.total
    rivals = {span for other in status.jobs if other is not job for span in other.ranges}
    by_priority = sorted(rivals, key=lambda span: span.priority)
    cells = [_NONE] * width
    for own in job.ranges:
        first, end = own.first_slot, own.first_slot + own.slots
        for span in (own, *by_priority):
            outranks = span.priority > own.priority
            mark = _OWN if span is own else _PREEMPTIBLE if outranks else _SHARED
            start, stop = max(first, span.first_slot), min(end, span.first_slot + span.slots)
            if start < stop:
                left, right = start * width // total, -(-stop * width // total)
                cells[left:right] = mark * (right - left)
    return "".join(cells)


def _verdict(job: JobStatus, columns: int | None) -> Iterator[Text]:
    when = "" if job.ended is None else f", at {end_time(job)}"
    text = printable(f"{job.name}{when}: {state_and_trouble(job)}")
    wrapped = columns and textwrap.wrap(
        text, columns, subsequent_indent="  ", max_lines=_MOST_LINES
    )
    for line in wrapped or [text]:
        yield Text(line, "red" if job.failure else "yellow")


def _room(status: Status, height: int) -> tuple[int, int]:
    """The jobs and the switches that fit. A job takes two lines, and jobs may have half of all."""
    lines = height - _OTHER_LINES
    if not (listed := len(pool_members(status))):
        return max(1, lines // 2), 0
    lines -= _POOL_LINES
    switches = max(1, min(listed, max(lines // 2, lines - 2 * len(status.jobs))))
    return max(1, (lines - switches) // 2), switches


class Screen:
    """The latest update, with rates measured since the one before."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._update: Update | None = None
        self._before: dict[tuple[str, str], JobStatus] = {}
        self._seconds = 0.0
        self._lost = ""
        self._events: deque[Event] = deque(maxlen=_EVENTS_SHOWN)

    def add(self, update: Update | str) -> None:
        """Takes an update, or the reason why there is none."""
        if isinstance(update, str):
            self._lost, self._seconds = update, 0.0
            return
        if self._update and not self._lost:
            self._before = {(job.name, job.launch): job for job in self._update.status.jobs}
            self._seconds = update.time - self._update.time
        self._update, self._lost = update, ""
        self._events.extend(update.events)

    def report(self) -> str:
        return "\n".join(line.plain for line in self._lines(None, None))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = self._lines(options.max_width, console.height)
        yield Text("\n", no_wrap=True, overflow="ellipsis").join(lines)

    def _lines(self, columns: int | None, height: int | None) -> Iterator[Text]:
        assert self._update
        status = self._update.status
        yield Text(f"netsum {self._address}  policy {policy_line(status)}", "bold")
        yield Text(f"slots  {slot_summary(status)}")
        if self._lost:
            yield Text(f"disconnected, and trying again: {printable(self._lost)}", "bold red")
        for warning in status.warnings:
            yield Text(f"warning: {printable(warning)}", "yellow")
        yield Text()
        most_jobs, most_switches = _room(status, height) if height else (None, None)
        yield from self._jobs(status, columns, most_jobs)
        if failed := [job for job in status.recent if job.failure][-_FAILURES_SHOWN:]:
            yield Text()
        for job in reversed(failed):
            yield from _verdict(job, columns)
        yield from map(Text, waiting_lines(status))
        if switches := pool_table(status, most_switches, brief=True):
            header, *rows = switches.split("\n")
            yield from (Text(), Text(header, "bold"), *map(Text, rows))
        if self._events:
            yield Text()
        for event in reversed(self._events):
            yield Text(event_line(event, "%H:%M:%S"), "red" if event.failure else "dim")

    def _jobs(self, status: Status, columns: int | None, most: int | None) -> Iterator[Text]:
        if not status.jobs:
            yield Text("no running jobs")
            return
        jobs = status.jobs
        if most and len(jobs) > most:
            jobs = sorted(jobs, key=lambda job: self._gain(job)[0], reverse=True)[:most]
        short = short_names((job.name for job in status.jobs), _NAME_WIDTH)
        teams = short_names((job.team for job in status.jobs), _TEAM_WIDTH)
        cells = [(short[j.name], teams[j.team] or "-", *self._figures(j, status)) for j in jobs]
        table = format_table(_HEADER, cells, "<<>>>>>>", optional=["team"])
        header, *rows = table.split("\n")
        yield Text(header, "bold")
        yield from map(Text, rows)
        if len(jobs) < len(status.jobs):
            yield Text(f"and {len(status.jobs) - len(jobs):,} less busy", "dim")
        for job in jobs:
            if job.evicted or trouble(job):
                yield from _verdict(job, columns)
        if status.slots.total:
            yield Text()
            yield Text.assemble(("slot map  ", "bold"), (_KEY, "dim"))
            names = [Text(short[job.name]) for job in jobs]
            width = max(name.cell_len for name in names)
            map_width = max(8, columns - max(width, _NAME_WIDTH) - 2) if columns else _MAP_WIDTH
            for number, (job, name) in enumerate(zip(jobs, names, strict=True)):
                name.align("left", width + 2)
                colour = _COLOURS[number % len(_COLOURS)]
                yield Text.assemble(name, (lane(job, status, map_width), colour))

    def _gain(self, job: JobStatus) -> tuple[int, int]:
        """Chunks and preemptions since the update before."""
        chunks, preempted = job.switch_chunks + job.reducer_chunks, job.preempted
        old = self._before.get((job.name, job.launch))
        if old is None or old.seconds > job.seconds:  # A new job has taken the name.
            return chunks, preempted
        return chunks - old.switch_chunks - old.reducer_chunks, preempted - old.preempted

    def _figures(self, job: JobStatus, status: Status) -> Sequence[str | int]:
        throughput = preemptions = "-"
        if self._seconds > 0:
            chunks, preempted = (gain / self._seconds for gain in self._gain(job))
            throughput = byte_rate(chunks * status.words * WORD_BYTES)
            preemptions = f"{preempted:,.0f}"
        share = switch_share(job.switch_chunks, job.reducer_chunks)
        return job.world_size, job_slots(job), job.priority, throughput, share, preemptions
