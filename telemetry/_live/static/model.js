// One pool's recent past, put together from the server's reports. Times are the server's seconds.
"use strict";

const OUTCOMES = ["ok", "cancelled", "error", "timeout", "crash", "rejected"];
const TASK_COLORS = 6;

class Model {
  report = null;
  lanes = [];
  incidents = new Map();
  stacks = new Map();
  profile = null;
  #seconds = new Map();
  #colors = new Map();
  #unixOffset;

  absorb(report) {
    this.report = report;
    this.#colors = new Map(report.colors.map((task, n) => [task, `task${n % TASK_COLORS}`]));
    // Kept unless the server's clock is set, so that the times shown do not flicker.
    const offset = report.unix - report.now;
    if (!(Math.abs(offset - this.#unixOffset) < 1)) this.#unixOffset = offset;
    const oldest = report.now - report.span;
    this.lanes = report.lanes.map((news, index) => {
      const { bars, marks } = this.lanes[index] ?? { bars: new Map(), marks: new Map() };
      for (const [id, start, end, task, outcome, count, failed, busy, labels] of news.bars) {
        bars.set(id, { start: start / 1e3, end: end / 1e3, task, outcome, count, failed, busy: busy / 1e6, labels });
      }
      for (const mark of news.marks) marks.set(mark.id, mark);
      for (const [id, bar] of bars) if (bar.end < oldest) bars.delete(id);
      for (const [id, mark] of marks) if (mark.at < oldest) marks.delete(id);
      const running = news.running.map((task) => ({ ...task, end: report.now, running: true, count: 1 }));
      const drawn = [...bars.values(), ...running];
      stackInRows(drawn, report.rows);
      return { index, pid: news.pid, state: news.state ?? "off", bars, marks, running, drawn };
    });
    for (const second of report.seconds) this.#seconds.set(second.at, second);
    // The last second before the span tells how deep the queue was when it began.
    const expired = [...this.#seconds.keys()].filter((at) => at < oldest - 2);
    for (const at of expired.slice(0, -1)) this.#seconds.delete(at);
    this.incidents = new Map(report.incidents.map((i) => [i.id, { ...this.incidents.get(i.id), ...i }]));
    this.profile = report.profile.news ?? this.profile;
    const ids = this.lanes.flatMap((lane) => lane.running.map((task) => task.id));
    this.stacks = new Map(ids.map((id) => [id, report.stacks[id] ?? this.stacks.get(id)]));
  }

  /** The name of a task's colour. */
  kind(task) {
    return this.#colors.get(task) ?? "mixed";
  }

  unix(at) {
    return at + this.#unixOffset;
  }

  /** The last `count` whole seconds. The server sends none in which nothing happened. */
  seconds(count) {
    const end = Math.floor(this.report.now);
    const recorded = [...this.#seconds.values()];
    let depth = recorded.findLast((second) => second.at < end - count)?.depth ?? 0;
    return Array.from({ length: count }, (_, n) => {
      const at = end - count + n;
      const second = this.#seconds.get(at) ?? { at, peak: depth, depth };
      depth = second.depth;
      return second;
    });
  }

  total(outcomes, count) {
    return this.seconds(count).reduce((sum, s) => outcomes.reduce((n, o) => n + (s[o] ?? 0), sum), 0);
  }
}

/** Gives each bar the row of its lane that has been free longest, and keeps it there. */
function stackInRows(bars, rows) {
  const ends = Array(rows).fill(-Infinity);
  for (const bar of rows > 1 ? bars.toSorted((a, b) => a.start - b.start) : bars) {
    bar.row ??= ends.indexOf(Math.min(...ends));
    ends[bar.row] = Math.max(ends[bar.row], bar.end);
  }
}
