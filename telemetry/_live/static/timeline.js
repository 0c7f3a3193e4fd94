// A lane per worker, drawn on a canvas.
"use strict";

const AXIS_HEIGHT = 22;
// The timeline runs this many seconds behind, so that it can glide instead of jumping at each poll.
const LAG = 0.7;
const MAX_NAMES_IN_KEY = 12;
const STATE_COLORS = { busy: "good", idle: "faint", starting: "error", restarting: "timeout", dead: "crash" };
const MARKS = {
  crash: { color: "crash", title: "Crashed", shape: "cross" },
  kill: { color: "timeout", title: "Killed", shape: "cross" },
  exit: { color: "faint", title: "Retired", shape: "upright" },
  ready: { color: "good", title: "Ready", shape: "arrow" },
};

class Timeline {
  #canvas = $("timeline");
  #pen = this.#canvas.getContext("2d");
  #pitch; // The height of a lane.
  #model;
  #box;
  // What the tooltip is about: a lane's index, and the time of a bar or mark, or null for the lane itself.
  #chosen = { index: 0, at: Infinity };

  constructor() {
    explain(this.#canvas, {
      pick: (x, y, reach) => this.#box && this.#pick(x, y, reach),
      step: (across, down) => this.#box && this.#step(across, down),
      describe: () => this.#box && this.#describe(),
    });
  }

  /** The parts that change only with a report: each lane's label, and the key. */
  label(model, seconds) {
    const { lanes, report } = model, list = $("lanes"), rows = report.rows ** 0.5;
    const wide = list.parentElement.clientWidth > 560;
    const thinnest = lanes.length <= 32 ? 18 : 9 * rows;
    const pitch = Math.round(Math.max(thinnest, Math.min(46 * rows, 400 / lanes.length)));
    list.className = pitch < 16 ? "sparse" : !wide ? "numbers" : pitch < 36 ? "short" : "tall";
    list.style.gridAutoRows = `${pitch}px`;
    this.#pitch = pitch;
    arrange(list, lanes.map((lane) => {
      const item = list.children[lane.index] ?? el("li", {}, el("b", {}, el("span", {}, "Worker "), lane.index), el("small"));
      item.dataset.kind = STATE_COLORS[lane.state] ?? "faint";
      item.title = lane.state;
      setText(item.lastChild, lane.state === "busy" || lane.state === "idle" ? `pid ${lane.pid}` : lane.state);
      return item;
    }));

    const from = report.now - seconds - LAG;
    const bars = lanes.flatMap((lane) => lane.drawn.filter((bar) => bar.end > from));
    const marks = new Set(lanes.flatMap((lane) => [...lane.marks.values()].filter((mark) => mark.at > from).map((mark) => mark.kind)));
    const tasks = new Set(bars.filter((bar) => bar.failed !== bar.count).map((bar) => bar.task));
    const names = report.colors.filter((task) => tasks.has(task)), more = names.splice(MAX_NAMES_IN_KEY).length;
    const outcomes = new Set(bars.filter((bar) => bar.failed).map((bar) => bar.outcome));
    showLegend($("key"), [
      ...names.map((task) => [model.kind(task), shortName(task)]),
      more && ["none", `and ${more} more`],
      [...tasks].some((task) => model.kind(task) === "mixed") && ["mixed", "various tasks"],
      ...OUTCOMES.filter((outcome) => outcomes.has(outcome)).map((outcome) => [outcome, outcome]),
      ["faint", "running", "hollow"],
      ...Object.entries(MARKS).map(([kind, { color, title, shape }]) => marks.has(kind) && [color, `worker ${title.toLowerCase()}`, shape]),
    ].filter(Boolean));
  }

  /** Draw the `seconds` that lead up to `edge`. */
  draw(model, edge, seconds) {
    const canvas = this.#canvas, pen = this.#pen, width = canvas.clientWidth, pitch = this.#pitch;
    const height = pitch * model.lanes.length + AXIS_HEIGHT;
    this.#model = model;
    this.#box = { width, pitch, edge, scale: width / seconds };

    canvas.style.height = `${height}px`;
    const [across, down] = [width, height].map((length) => Math.round(length * devicePixelRatio));
    if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
    pen.reset();
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.textBaseline = "middle";
    for (const lane of model.lanes) {
      const [top, height] = this.#band(lane);
      this.#fill(color("track"), 0, top, width, height, 4);
    }
    this.#axis(height, seconds);
    for (const lane of model.lanes) {
      this.#gaps(lane);
      for (const bar of lane.drawn) if (bar.end > edge - seconds && bar.start < edge) this.#bar(lane, bar);
      for (const mark of lane.marks.values()) this.#mark(lane, mark);
    }
    if (tipped?.node !== canvas) return;
    refreshTip();
    const item = this.#chosenItem();
    pen.lineWidth = 1.5;
    pen.strokeStyle = color("text");
    if (item) pen.strokeRect(item.left - 1, item.top - 1, item.right - item.left + 2, item.height + 2);
  }

  #x(at) {
    return this.#box.width - (this.#box.edge - at) * this.#box.scale;
  }

  /** The top and height of a lane's track, or of one of its rows. */
  #band(lane, row = 0, rows = 1) {
    const { pitch } = this.#box, margin = pitch >= 24 ? 4 : 1, height = (pitch - 2 * margin) / rows;
    return [lane.index * pitch + margin + row * height, height - (rows > 1 ? 1 : 0)];
  }

  #fill(style, x, y, width, height, radius) {
    const pen = this.#pen;
    pen.fillStyle = style;
    if (width < 5 || !radius) return pen.fillRect(x, y, width, height);
    pen.beginPath();
    pen.roundRect(x, y, width, height, Math.min(radius, height / 4));
    pen.fill();
  }

  #text(text, x, y, name, size, weight) {
    this.#pen.font = font(size, weight);
    this.#pen.fillStyle = color(name);
    this.#pen.fillText(text, x, y);
  }

  #axis(height, seconds) {
    const pen = this.#pen, { edge, scale, width } = this.#box;
    const step = [1, 2, 5, 10, 15, 30, 60].find((step) => step * scale >= 84) ?? 60;
    const offset = this.#model.unix(0);
    pen.textAlign = "center";
    for (let t = Math.ceil((edge - seconds + offset) / step) * step; t <= edge + offset; t += step) {
      const x = this.#x(t - offset);
      this.#fill(color("line"), x, 0, 1, height - AXIS_HEIGHT + 3);
      pen.globalAlpha = Math.max(0, Math.min(1, (Math.min(x, width - x) - 24) / 12));
      this.#text(timeOfDay(t), x, height - 8, "muted", 11);
      pen.globalAlpha = 1;
    }
    pen.textAlign = "left";
  }

  /** Hatch the time in which a slot wanted a worker and had none. */
  #gaps(lane) {
    let lost = null;
    for (const mark of lane.marks.values()) {
      if (mark.kind === "ready") this.#hatch(lane, lost?.at ?? mark.at - mark.took, mark.at, lost ? "crash" : "faint");
      if (mark.kind === "kill") this.#grace(lane, mark);
      lost = mark.kind === "crash" || mark.kind === "kill" ? (lost ?? mark) : null;
    }
    if (lane.state === "dead" || (lost && lane.state === "restarting")) {
      this.#hatch(lane, lost?.at ?? -Infinity, this.#box.edge, "crash");
    }
  }

  /** A task that is told to stop runs on, unseen by its caller, until its worker is killed. */
  #grace(lane, kill) {
    const bar = lane.drawn.findLast((bar) => bar.outcome === kill.detail && bar.end <= kill.at);
    if (!bar) return;
    const [top, height] = this.#band(lane, bar.row, this.#model.report.rows), x = this.#x(bar.end) - 4;
    this.#fill(`${color(bar.outcome)}55`, x, top, this.#x(kill.at) - x, height);
  }

  #hatch(lane, from, to, name) {
    const pen = this.#pen, [top, height] = this.#band(lane);
    const start = Math.max(this.#x(from), 0), end = this.#x(to);
    if (end <= start) return;
    pen.save();
    pen.beginPath();
    pen.rect(start, top, end - start, height);
    pen.clip();
    pen.beginPath();
    for (let x = end; x > start - height; x -= 6) {
      pen.moveTo(x, top + height);
      pen.lineTo(x + height, top);
    }
    pen.globalAlpha = 0.5;
    pen.lineWidth = 1;
    pen.strokeStyle = color(name);
    pen.stroke();
    pen.restore();
  }

  #bar(lane, bar) {
    const pen = this.#pen, { edge } = this.#box;
    const [top, height] = this.#band(lane, bar.row, this.#model.report.rows);
    const x = Math.max(this.#x(bar.start), -4), span = this.#x(bar.end) - x;
    const width = Math.max(span > 3 && bar.count === 1 ? span - 1 : span, 1);
    const running = bar.running || (bar.end > edge && bar.count === 1);
    const kind = !running && bar.failed === bar.count ? bar.outcome : this.#model.kind(bar.task);
    if (bar.count > 1) {
      // Its height is the share of the time that the worker was busy.
      const filled = height * Math.min(1, Math.max(0.2, bar.busy / (bar.end - bar.start || 1)));
      const start = Math.floor(x), wide = Math.max(Math.ceil(x + span) - start, 1);
      this.#fill(color(kind), start, top + height - filled, wide, filled);
      if (bar.failed) this.#fill(color(bar.outcome), start, top + height * 0.75, wide, height / 4);
      return;
    }
    // A running task is hollow until its outcome is known.
    this.#fill(color(kind) + (running ? "44" : ""), x, top, width, height, 3);
    if (running) {
      pen.lineWidth = 1;
      pen.strokeStyle = color(kind);
      pen.strokeRect(x + 0.5, top + 0.5, width, height - 1);
    }
    const room = Math.min(x + width, this.#box.width) - Math.max(x, 0) - 10;
    if (height < 13 || room < 24) return;
    const name = shortName(bar.task), took = duration(Math.min(bar.end, edge) - bar.start);
    const detail = running ? `running ${took}` : bar.failed ? `${bar.outcome} after ${took}` : took;
    pen.font = font(11, 600);
    const choices = [`${name} · ${detail}`, `${name} · ${took}`, name, `${name.slice(0, room / 7.5 - 1)}…`];
    const text = choices.slice(0, room < 45 ? 3 : 4).find((text) => pen.measureText(text).width <= room);
    if (text) this.#text(text, Math.max(x, 0) + 6, top + height / 2 + 0.5, running ? "text" : "on-bar", 11, 600);
  }

  #mark(lane, mark) {
    const pen = this.#pen, [top, height] = this.#band(lane), x = this.#x(mark.at), y = top + height / 2;
    const r = Math.max(4, Math.min(8, height / 2.5));
    if (x < 0 || mark.at > this.#box.edge) return;
    if (mark.kind === "exit") return this.#fill(color("faint"), x - 1, top, 2, height);
    pen.fillStyle = color(MARKS[mark.kind].color);
    pen.strokeStyle = color("card");
    pen.lineWidth = r > 5 ? 3 : 1.5;
    pen.lineJoin = pen.lineCap = "round";
    pen.beginPath();
    if (mark.kind === "ready") {
      const base = top + height + 1;
      pen.moveTo(x, base - r);
      pen.lineTo(x + r * 0.65, base);
      pen.lineTo(x - r * 0.65, base);
      pen.closePath();
    } else {
      pen.arc(x, y, r, 0, 2 * Math.PI);
    }
    pen.stroke();
    pen.fill();
    if (mark.kind === "ready") return;
    pen.beginPath();
    for (const side of [-1, 1]) {
      pen.moveTo(x - r * 0.35, y - side * r * 0.35);
      pen.lineTo(x + r * 0.35, y + side * r * 0.35);
    }
    pen.lineWidth = r / 4.5;
    pen.stroke();
  }

  /** A lane's bars and marks that are in view, oldest first, each with its place on the canvas. */
  #items(lane) {
    const { width } = this.#box, { rows } = this.#model.report;
    const place = (left, right, [top, height]) => ({ left: Math.max(left, 0), right: Math.min(right, width), top, height });
    const bars = lane.drawn.map((bar) => ({
      bar, at: bar.start, ...place(this.#x(bar.start), this.#x(bar.end), this.#band(lane, bar.row, rows)),
    }));
    const marks = [...lane.marks.values()].map((mark) => {
      const x = this.#x(mark.at), [top, height] = this.#band(lane), skipped = mark.kind === "ready" ? height * 0.7 : 0;
      return { mark, at: mark.at, ...place(x - 7, x + 7, [top + skipped, height - skipped]) };
    });
    return [...bars, ...marks].filter(({ left, right }) => left <= right).sort((a, b) => a.at - b.at);
  }

  #pick(x, y, reach) {
    const index = Math.floor(y / this.#box.pitch), lane = this.#model.lanes[index];
    const outside = (value, from, to) => Math.max(from - value, value - to, 0);
    const near = (lane ? this.#items(lane) : []).filter(({ left, right }) => outside(x, left, right) <= reach);
    // Marks are drawn over bars, so they win a tie.
    const item = least(near, ({ left, right, top, height, mark }) =>
      outside(x, left, right) + outside(y, top, top + height) - (mark ? 0.5 : 0));
    this.#chosen = { index, at: item?.at ?? null, x };
  }

  #step(across, down) {
    const { lanes } = this.#model, { edge } = this.#box;
    const index = Math.max(0, Math.min(lanes.length - 1, this.#chosen.index + down));
    const items = this.#items(lanes[index]), from = Math.min(this.#chosen.at ?? edge, edge);
    const nearest = least(items, (item) => Math.abs(item.at - from));
    this.#chosen = { index, at: (items[items.indexOf(nearest) + across] ?? nearest)?.at ?? null };
  }

  /** Found by time, because each report replaces the bars of running and merged tasks. */
  #chosenItem() {
    const { index, at } = this.#chosen, lane = this.#model.lanes[index];
    return lane && at !== null ? least(this.#items(lane), (item) => Math.abs(item.at - at)) : undefined;
  }

  #describe() {
    const lane = this.#model.lanes[this.#chosen.index], item = this.#chosenItem();
    if (!lane) return;
    const worker = `Worker ${lane.index}`, y = (lane.index + 1) * this.#box.pitch - 14;
    if (!item) return [this.#chosen.x ?? 0, y, worker, lane.state, lane.pid && `pid ${lane.pid}`];
    const { bar, mark, left, right } = item, when = `${worker} at ${timeOfDay(this.#model.unix(item.at))}`;
    const x = Math.max(left, Math.min(right, this.#chosen.x ?? left));
    if (mark) return [x, y, `${MARKS[mark.kind].title}: ${mark.detail}`, mark.took && `started in ${duration(mark.took)}`, when];
    let what = bar.running ? `running for ${duration(bar.end - bar.start)}` : `${bar.outcome} after ${duration(bar.busy)}`;
    if (bar.count > 1) what = `${amount(bar.count)} tasks, ${duration(bar.busy / bar.count)} on average`;
    const failures = bar.count > 1 && bar.failed && `${amount(bar.failed)} not ok`;
    return [x, y, bar.task ?? "Various tasks", what, progressText(bar.progress), failures, bar.labels, when];
  }
}

const least = (items, measure) => items.reduce((best, item) => (measure(item) < measure(best) ? item : best), items[0]);
