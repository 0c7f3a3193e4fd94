// A lane per worker, drawn on a canvas.
"use strict";

const AXIS_HEIGHT = 22;
const STATE_COLORS = { busy: "good", idle: "faint", starting: "error", restarting: "timeout", dead: "crash" };
const MARKS = {
  crash: { color: "crash", title: "Crashed" },
  kill: { color: "timeout", title: "Killed" },
  exit: { color: "faint", title: "Retired" },
  ready: { color: "good", title: "Ready" },
};

class Timeline {
  #canvas = $("timeline");
  #pen = this.#canvas.getContext("2d");
  #pointer = null;
  #model;
  #box;

  constructor() {
    const follow = (event) => {
      this.#pointer = event;
      this.#explain();
    };
    this.#canvas.addEventListener("pointermove", follow);
    this.#canvas.addEventListener("pointerdown", follow);
    this.#canvas.addEventListener("pointerleave", () => {
      this.#pointer = null;
      hideTip();
    });
  }

  /** Draw the `seconds` that lead up to `edge`. */
  draw(model, edge, seconds) {
    const canvas = this.#canvas, pen = this.#pen, width = canvas.clientWidth;
    const pitch = Math.round(Math.max(9 * model.report.rows ** 0.5, Math.min(46 * model.report.rows ** 0.5, 400 / model.lanes.length)));
    const height = pitch * model.lanes.length + AXIS_HEIGHT;
    const wordy = width > 560 && pitch >= 16;
    const left = !wordy ? 36 : pitch >= 36 ? 104 : 164;
    this.#model = model;
    this.#box = { left, width, pitch, edge, wordy, scale: (width - left) / seconds };

    canvas.style.height = `${height}px`;
    const [across, down] = [width, height].map((length) => Math.round(length * devicePixelRatio));
    if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
    pen.reset();
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.textBaseline = "middle";
    for (const lane of model.lanes) this.#label(lane);
    pen.beginPath();
    pen.rect(left, 0, width - left, height);
    pen.clip();
    this.#axis(height, seconds);
    for (const lane of model.lanes) {
      this.#gaps(lane);
      for (const bar of lane.drawn) if (bar.end > edge - seconds && bar.start < edge) this.#bar(lane, bar);
      for (const mark of lane.marks.values()) this.#mark(lane, mark);
    }
    if (this.#pointer) this.#explain();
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

  #label(lane) {
    const pen = this.#pen, { pitch, wordy, left, width } = this.#box, y = (lane.index + 0.5) * pitch;
    const [top, height] = this.#band(lane);
    this.#fill(color("track"), left, top, width - left, height, 4);
    pen.fillStyle = color(STATE_COLORS[lane.state] ?? "line");
    pen.beginPath();
    pen.arc(4, y, pitch < 16 ? 2.5 : 4, 0, 2 * Math.PI);
    pen.fill();
    if (!wordy) {
      if (pitch >= 13 || lane.index % 4 === 0) this.#text(lane.index, 14, y + 0.5, "muted", 11, 500);
      return;
    }
    const tall = pitch >= 36, working = lane.state === "busy" || lane.state === "idle";
    this.#text(`Worker ${lane.index}`, 16, tall ? y - 7 : y, "text", 12.5, 600);
    this.#text(working ? `pid ${lane.pid}` : lane.state, tall ? 16 : 88, tall ? y + 9 : y, "muted", 11);
  }

  #axis(height, seconds) {
    const pen = this.#pen, { edge, scale, left, width } = this.#box;
    const step = [1, 2, 5, 10, 15, 30, 60].find((step) => step * scale >= 84) ?? 60;
    const offset = this.#model.unix(0);
    pen.textAlign = "center";
    for (let t = Math.ceil((edge - seconds + offset) / step) * step; t <= edge + offset; t += step) {
      const x = this.#x(t - offset);
      this.#fill(color("line"), x, 0, 1, height - AXIS_HEIGHT + 3);
      pen.globalAlpha = Math.max(0, Math.min(1, (Math.min(x - left, width - x) - 24) / 12));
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
    const pen = this.#pen, { edge, left } = this.#box;
    const [top, height] = this.#band(lane, bar.row, this.#model.report.rows);
    const x = Math.max(this.#x(bar.start), left - 4), span = this.#x(bar.end) - x;
    const width = Math.max(span > 3 && bar.count === 1 ? span - 1 : span, 1);
    const running = bar.running || (bar.end > edge && bar.count === 1);
    const kind = !running && bar.failed === bar.count ? bar.outcome : taskKind(bar.task);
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
    const room = Math.min(x + width, this.#box.width) - Math.max(x, left) - 10;
    if (height < 13 || room < 24) return;
    const name = shortName(bar.task), took = duration(Math.min(bar.end, edge) - bar.start);
    const detail = running ? `running ${took}` : bar.failed ? `${bar.outcome} after ${took}` : took;
    pen.font = font(11, 600);
    const choices = [`${name} · ${detail}`, `${name} · ${took}`, name, `${name.slice(0, room / 7.5 - 1)}…`];
    const text = choices.slice(0, room < 45 ? 3 : 4).find((text) => pen.measureText(text).width <= room);
    if (text) this.#text(text, Math.max(x, left) + 6, top + height / 2 + 0.5, running ? "text" : "on-bar", 11, 600);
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

  #explain() {
    const { clientX, clientY, offsetX, offsetY } = this.#pointer;
    const lane = this.#model?.lanes[Math.floor(offsetY / this.#box.pitch)];
    if (!lane) return hideTip();
    const tip = (...lines) => showTip(clientX, clientY, ...lines);
    const worker = `Worker ${lane.index}`, when = (at) => `${worker} at ${timeOfDay(this.#model.unix(at))}`;
    if (offsetX < this.#box.left) return tip(worker, lane.state, lane.pid && `pid ${lane.pid}`);

    const [top, height] = this.#band(lane), depth = (offsetY - top) / height;
    const near = [...lane.marks.values()].filter((mark) => Math.abs(this.#x(mark.at) - offsetX) < 8);
    const mark = near.find((mark) => (mark.kind === "ready") === depth > 0.75) ?? near[0];
    if (mark) {
      const startup = mark.took && `started in ${duration(mark.took)}`;
      return tip(`${MARKS[mark.kind].title}: ${mark.detail}`, startup, when(mark.at));
    }
    const rows = this.#model.report.rows, row = Math.max(0, Math.min(rows - 1, Math.floor(depth * rows)));
    const bar = lane.drawn.findLast(
      (bar) => bar.row === row && this.#x(bar.start) - 1 <= offsetX && offsetX <= this.#x(bar.end) + 1,
    );
    if (!bar) return hideTip();
    let what = bar.running ? `running for ${duration(bar.end - bar.start)}` : `${bar.outcome} after ${duration(bar.busy)}`;
    if (bar.count > 1) what = `${amount(bar.count)} tasks, ${duration(bar.busy / bar.count)} on average`;
    const { done, total } = bar.progress ?? {};
    const progress = bar.progress && `${amount(done)}${total === null ? "" : ` of ${amount(total)}`} done`;
    const failures = bar.count > 1 && bar.failed && `${amount(bar.failed)} not ok`;
    tip(bar.task ?? "Several tasks", what, progress, failures, bar.labels, when(bar.start));
  }
}
