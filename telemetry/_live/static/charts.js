// Throughput and queue depth, drawn by uPlot.
"use strict";

class Chart {
  #plot;
  #model;
  #seconds = [];
  #chosen = Infinity; // The second that the tooltip is about.

  /** `describe` gives the tooltip's lines for one second. */
  constructor(id, series, describe, top = (most) => most) {
    const box = $(id);
    const axis = { stroke: () => color("muted"), font: font(11), ticks: { show: false }, gap: 6 };
    const size = () => ({ width: box.clientWidth, height: box.clientHeight });
    const options = {
      ...size(),
      padding: [8, 0, 0, 0],
      legend: { show: false },
      cursor: { show: false },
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
    };
    this.#plot = new uPlot(options, [[], ...series.map(() => [])], box);
    const { over } = this.#plot, marker = over.appendChild(el("div", { class: "marker" }));
    const index = () => Math.max(0, Math.min(this.#seconds.length - 1, this.#chosen - this.#seconds[0]?.at));
    explain(box, {
      pick: (x) => (this.#chosen = this.#seconds[this.#plot.posToIdx(x - over.offsetLeft)]?.at ?? Infinity),
      step: (across) => (this.#chosen = (this.#seconds[index()]?.at ?? Infinity) + across),
      describe: () => {
        const second = this.#seconds[index()];
        if (!second) return;
        const unix = this.#model.unix(second.at), x = this.#plot.valToPos(unix, "x");
        marker.style.left = `${x}px`;
        return [over.offsetLeft + x, over.offsetHeight / 2, timeOfDay(unix), ...describe(second)];
      },
    });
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
    (second) => {
      const lines = OUTCOMES.filter((outcome) => second[outcome]).map((outcome) => `${amount(second[outcome])} ${word(outcome)}`);
      return lines.length ? lines : ["No task ended"];
    },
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
    showLegend($("outcomes"), seen.map((outcome) => [outcome, word(outcome)]));
    setText($("capacity"), capacity === null ? "no limit" : `capacity ${amount(capacity)}`);
  }
}
