// Polls the server, and keeps the page in step with its answers.
"use strict";

const POLL_MS = 500;
const GIVE_UP_MS = 3000;
const CATCH_UP_MS = 20000;
const FRAME_MS = 32;
// The timeline runs this many seconds behind, so that it can glide instead of jumping at each poll.
const LAG = 0.7;
// Answers from other server processes before the page settles for one of them.
const MAX_MISSES = 20;

const timeline = new Timeline();
const charts = new Charts();
const stillness = matchMedia("(prefers-reduced-motion: reduce)");
let model = new Model();
let seconds = 30;
let paused = false;
let misses = 0;
let clockOffset = 0;
let edge = 0;

const wantedPool = () => Number.parseInt(location.hash.slice(1)) || 0;
let shownPool = wantedPool();

function render() {
  if (!model.report) return;
  showPools(model.report);
  showFigures(model);
  showTasks(model.report);
  showIncidents(model);
  charts.show(model, seconds);
  if (paused || stillness.matches) edge = model.report.now;
  timeline.draw(model, edge, seconds);
}

function glide() {
  const next = Math.min(performance.now() / 1000 + clockOffset - LAG, model.report?.now);
  const pixels = ((next - edge) / seconds) * innerWidth * devicePixelRatio;
  if (!paused && pixels >= 1) timeline.draw(model, (edge = next), seconds);
  setTimeout(requestAnimationFrame, FRAME_MS, glide);
}

function showConnection(state, problem) {
  if (paused && state !== "paused") return;
  document.body.dataset.connection = state;
  setText($("connection"), { live: "Live", paused: "Paused", lost: "Disconnected" }[state]);
  $("lost").hidden = state !== "lost";
  const age = model.report ? ` This is how things stood at ${timeOfDay(model.report.unix)}.` : "";
  if (problem) setText($("lost"), `Connection lost: ${problem}.${age} Trying again.`);
}

async function update() {
  const pool = wantedPool();
  const known = misses < MAX_MISSES && model.report;
  const continues = known && pool === shownPool;
  // The page's own query is kept, since it may hold a token that a proxy checks.
  const query = new URLSearchParams(location.search);
  query.set("pool", pool);
  query.set("since", continues ? known.now : 0);
  if (known) query.set("process", known.process);
  const url = `${location.origin}${location.pathname}?${query}`;
  // A routine poll is small, so silence soon means trouble. Catching up may take a slow link longer.
  const routine = continues && document.body.dataset.connection === "live";
  const response = await fetch(url, { signal: AbortSignal.timeout(routine ? GIVE_UP_MS : CATCH_UP_MS) });
  if (response.status === 409 && known) return void misses++;
  if (!response.ok) return showConnection("lost", `the server answered ${response.status}`);
  const report = await response.json();
  if (paused) return;
  const offset = report.now - performance.now() / 1000;
  clockOffset += (offset - clockOffset) * (continues && Math.abs(offset - clockOffset) < 1 ? 0.1 : 1);
  if (!continues) {
    model = new Model();
    edge = report.now - LAG;
    taskKinds.clear();
    for (const id of ["tasks", "incidents"]) $(id).replaceChildren();
  }
  misses = 0;
  shownPool = pool;
  model.absorb(report);
  showConnection("live");
  return report;
}

async function poll() {
  const before = misses;
  const report = paused || document.hidden ? null : await update().catch(() => {
    showConnection("lost", "the server does not answer");
  });
  setTimeout(poll, misses > before ? POLL_MS / 10 : POLL_MS);
  if (report) render();
}

function setPaused(value) {
  paused = value;
  $("pause").setAttribute("aria-pressed", paused);
  if (paused) showConnection("paused");
  render();
}

$("pause").addEventListener("click", () => setPaused(!paused));
addEventListener("hashchange", () => setPaused(false));
addEventListener("resize", render);
for (const button of $("windows").children) {
  button.addEventListener("click", () => {
    seconds = Number(button.dataset.seconds);
    for (const each of $("windows").children) each.setAttribute("aria-pressed", each === button);
    render();
  });
}
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  colors.clear();
  render();
});
poll();
glide();
