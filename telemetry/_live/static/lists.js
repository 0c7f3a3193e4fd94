// The lists whose rows open: running tasks, waiting tasks and incidents.
"use strict";

const MAX_RUNNING = 100;
const BEING_READ = "details[open], details:has(:focus-visible)";

/**
 * Show `items`, which have ids, in the order of those ids. A row therefore never changes places.
 * One that is being read stays after its item has gone, and `fill` then gets no item.
 */
function showList(list, items, make, fill, direction = 1) {
  const byId = new Map(items.map((item) => [item.id, item]));
  const rows = new Map([...list.children].map((row) => [row.itemId, row]));
  const read = [...list.querySelectorAll(BEING_READ)].map((row) => row.itemId);
  const ids = [...new Set([...byId.keys(), ...read])].sort((a, b) => (a - b) * direction);
  arrange(list, ids.map((id) => {
    const row = rows.get(id) ?? Object.assign(make(byId.get(id)), { itemId: id });
    fill(row, byId.get(id));
    return row;
  }));
  list.nextElementSibling.hidden = ids.length > 0;
}

/** Run `change`, and scroll so that the rows that are being read stay where they were on screen. */
function keepingPlace(change) {
  const top = (row) => row.getBoundingClientRect().top;
  const topInBox = (row) => top(row) - top(row.closest(".scroll"));
  const held = [];
  for (const list of document.querySelectorAll(".list")) {
    const box = list.parentElement, rows = [...list.querySelectorAll(BEING_READ)];
    const row = rows.find((row) => topInBox(row) + row.offsetHeight > 0);
    if (row) held.push({ list, box, row, inBox: topInBox(row), onScreen: top(row) });
    else list.style.minHeight = "";
  }
  change();
  for (const { list, box, row, inBox } of held) {
    // Even a scroll by nothing would stop one that the reader has begun.
    if (topInBox(row) === inBox) continue;
    const scroll = box.scrollTop + topInBox(row) - inBox;
    // A short list needs room below it before it can scroll.
    list.style.minHeight = `${scroll + box.clientHeight}px`;
    box.scrollTop = scroll;
  }
  const seen = held.find(({ row, onScreen }) => onScreen < innerHeight && onScreen + row.offsetHeight > 0);
  if (seen && top(seen.row) !== seen.onScreen) scrollBy(0, top(seen.row) - seen.onScreen);
}

/** Fill the parts of a row, given as text by class name. */
function setParts(row, parts) {
  for (const [name, text] of Object.entries(parts)) setText(row.querySelector(`.${name}`), text);
}

const part = (name, ...children) => el("span", { class: name }, ...children);

/** The innermost frame of a stack, on one line. A worker that cannot answer gives a sentence instead. */
function currentLine(stack) {
  const frame = [...stack.matchAll(/^ {2}File "(.*)", line (\d+), in (.*)(?:\n {4}(.*))?/gm)].at(-1);
  if (!frame) return stack.trim();
  const [, path, line, name, code] = frame;
  return `${path.split(/[\\/]/).at(-1)}:${line} in ${name}${code ? `: ${code}` : ""}`;
}

function taskHead(model, { id, task, labels }) {
  return [
    el("span", { class: "title name", "data-kind": model.kind(task) }, el("b", {}, shortName(task)), " ", el("small", {}, `#${id}`)),
    el("progress", { hidden: "", "aria-label": "Progress" }),
    part("done"),
    part("when"),
    part("note", labels),
  ];
}

const oldestOf = (shown, all) => (shown < all ? `the oldest ${shown} of ${amount(all)}` : all ? amount(all) : "");

function showRunning(model) {
  const all = model.lanes.flatMap((lane) => lane.running.map((task) => ({ ...task, worker: lane.index })));
  const tasks = all.sort((a, b) => a.start - b.start).slice(0, MAX_RUNNING);
  const make = (task) => el("details", {},
    el("summary", {}, ...taskHead(model, task), el("code", { class: "note line" })),
    el("p", {}, `${task.task}, on worker ${task.worker}`),
    el("pre", { class: "stack", tabindex: 0 }, "No stack yet."),
  );
  showList($("running"), tasks, make, (row, task) => {
    if (!task) return setParts(row, { when: "ended" });
    const bar = row.querySelector("progress"), stack = model.stacks.get(task.id);
    bar.hidden = !(task.progress?.total > 0);
    if (!bar.hidden) bar.value = task.progress.done / task.progress.total;
    setParts(row, { when: duration(model.report.now - task.start), done: progressText(task.progress) });
    if (stack) setParts(row, { line: currentLine(stack), stack });
  });
  setText($("running-count"), oldestOf(tasks.length, all.length));
}

function showWaiting(model) {
  const { waiting, stats, now } = model.report;
  const make = (task) => el("div", { class: "row", title: task.task }, ...taskHead(model, task));
  showList($("waiting"), waiting, make, (row, task) => setParts(row, { when: duration(now - task.start) }));
  setText($("waiting-count"), oldestOf(waiting.length, stats.queued));
}

function incidentRow({ kind, title, detail, stack, labels }) {
  return el("details", { "data-kind": kind },
    el("summary", {},
      part("badge", word(kind)),
      part("title", title),
      part("count"),
      el("time", { class: "when" }),
      part("note message", kind === "error" ? detail : ""),
    ),
    el("p", {}, detail),
    el("div", { class: "latest" }),
    ...labels.map((text) => el("p", {}, `Labels: ${text}`)),
    ...(stack ? [el("pre", { tabindex: 0 }, stack)] : kind === "crash" ? [el("p", {}, "It left no stack.")] : []),
  );
}

function showIncidents(model) {
  const list = $("incidents"), { forgotten, refused } = model.report;
  showList(list, [...model.incidents.values()], incidentRow, (row, incident) => {
    if (!incident) return;
    const { at, last, count, detail, latest = detail } = incident;
    const [start, end] = [at, last].map((time) => timeOfDay(model.unix(time)));
    setParts(row, {
      count: count > 1 ? `×${plain.format(count)}` : "",
      when: start === end ? start : `${start} to ${end}`,
      latest: latest === detail ? "" : `Latest: ${latest}`,
    });
  }, -1);
  const totals = Object.entries(refused).map(([reason, count]) => `${plain.format(count)} for ${reason}`);
  setText($("refused"), totals.length ? `Refused in all: ${totals.join(", ")}` : "");
  setText($("forgotten"), forgotten ? `Older incidents that are no longer kept: ${plain.format(forgotten)}` : "");
}

/** Holding a row in place scrolls new incidents out of view, so the heading counts them. */
function countIncidentsAbove() {
  const { top } = $("incidents").parentElement.getBoundingClientRect();
  const above = [...$("incidents").children].filter((row) => row.getBoundingClientRect().bottom <= top + 2).length;
  setText($("incident-order"), above ? `${above} newer above` : "newest first");
}
