// Throughput and queue depth, drawn by uPlot.
"use strict";

class Chart {
  #plot;
  #model;
  #seconds = [];

  /** `describe` gives the tooltip's lines for one second. */
  constructor(id, series, describe, top = (most) => most) {
    const box = $(id);
    const axis = { stroke: () => color("muted"), font: font(11), ticks: { show: false }, gap: 6 };
    const hover = ({ cursor, over }) => {
      const second = this.#seconds[cursor.idx];
      if (!over.matches(":hover") || !second) return;
      const { left, top } = over.getBoundingClientRect();
      showTip(left + cursor.left, top + cursor.top, timeOfDay(this.#model.unix(second.at)), ...describe(second));
    };
    const size = () => ({ width: box.clientWidth, height: box.clientHeight });
    const options = {
      ...size(),
      padding: [8, 0, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false, y: false } },
      scales: {
        x: { time: false, range: (_, first, last) => [first - 0.5, last + 0.5] },
        y: { range: (_, __, most) => [0, Math.max(4, top(most ?? 0) * 1.1)] },
      },
      axes: [
        {
          ...axis,
          size: 22,
          space: 84,
          incrs: [1, 2, 5, 10, 15, 30, 60],
          grid: { show: false },
          values: (plot, ticks) => ticks.map((t) => (plot.valToPos(t, "x") < plot.width - 64 ? timeOfDay(t) : "")),
        },
        {
          ...axis,
          size: 38,
          space: 22,
          incrs: [0, 1, 2, 3, 4, 5, 6].flatMap((power) => [1, 2, 5].map((n) => n * 10 ** power)),
          grid: { stroke: () => color("line"), width: 1 },
          values: (_, ticks) => ticks.map(compact.format),
        },
      ],
      series: [{}, ...series.map((each) => ({ points: { show: false }, ...each }))],
      hooks: { setCursor: [hover] },
    };
    this.#plot = new uPlot(options, [[], ...series.map(() => [])], box);
    this.#plot.over.addEventListener("mouseleave", hideTip);
    new ResizeObserver(() => this.#plot.setSize(size())).observe(box);
  }

  show(model, seconds, values) {
    this.#model = model;
    this.#seconds = seconds;
    this.#plot.setData([seconds.map((second) => model.unix(second.at)), ...values.map((value) => seconds.map(value))]);
  }
}

class Charts {
  // A stack is drawn as running totals, the tallest first.
  #stack = OUTCOMES.map((outcome, n) => ({ outcome, below: OUTCOMES.slice(0, n + 1) })).reverse();
  #capacity = null;

  #throughput = new Chart(
    "throughput",
    this.#stack.map(({ outcome }) => ({ width: 0, fill: () => color(outcome), paths: uPlot.paths.bars({ size: [0.78] }) })),
    (second) => OUTCOMES.map((outcome) => second[outcome] && `${amount(second[outcome])} ${outcome}`),
  );

  #queue = new Chart(
    "queue",
    [
      { width: 2, stroke: () => color("ok"), fill: () => `${color("ok")}2e` },
      { width: 1.5, stroke: () => color("rejected"), dash: [6, 5], auto: false },
    ],
    (second) => [`${amount(second.peak)} waiting`],
    // A distant limit would flatten the line, so it comes into view as the queue nears it.
    (most) => (this.#capacity <= Math.max(most * 8, 64) ? Math.max(most, this.#capacity) : most),
  );

  show(model, count) {
    const seconds = model.seconds(count), capacity = (this.#capacity = model.report.capacity);
    const total = ({ outcome, below }) => (second) =>
      second[outcome] ? below.reduce((sum, each) => sum + (second[each] ?? 0), 0) : null;
    this.#throughput.show(model, seconds, this.#stack.map(total));
    this.#queue.show(model, seconds, [(second) => second.peak, () => capacity]);
    const seen = OUTCOMES.filter((outcome) => seconds.some((second) => second[outcome]));
    $("outcomes").replaceChildren(...seen.map((outcome) => el("li", { "data-kind": outcome }, outcome)));
    setText($("capacity"), capacity === null ? "no limit" : `capacity ${amount(capacity)}`);
  }
}
