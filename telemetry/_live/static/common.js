// Formatting, colours and DOM building, shared by the page's other scripts.
"use strict";

const $ = (id) => document.getElementById(id);

/** Strings among `children` become text nodes, which is how a task's text stays text. */
function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** Leaves unchanged text alone, so that a selection in it survives. */
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Make `nodes` the children, moving as few as possible, so that focus and scroll survive. */
function arrange(parent, nodes) {
  for (const child of [...parent.children]) if (!nodes.includes(child)) child.remove();
  nodes.forEach((node, at) => {
    if (parent.children[at] !== node) parent.insertBefore(node, parent.children[at] ?? null);
  });
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const plain = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const amount = (n) => (n < 10000 ? plain : compact).format(n < 100 ? n : Math.round(n));

function duration(seconds) {
  if (!seconds) return "0";
  const [scale, unit] =
    seconds < 0.000995 ? [1e6, "µs"] : seconds < 0.995 ? [1e3, "ms"] : seconds < 120 ? [1, "s"] : [1 / 60, "min"];
  const n = seconds * scale;
  return `${n < 9.95 && unit !== "µs" ? n.toFixed(1) : Math.round(n)} ${unit}`;
}

const timeOfDay = (unix) => new Date(unix * 1000).toTimeString().slice(0, 8);
const shortName = (task) => task.replace(/^.*\.(?=[^.]+$)/, "");

const colors = new Map();

/** The value of one of the style sheet's colours, for canvases. */
function color(name) {
  if (!colors.has(name)) {
    colors.set(name, getComputedStyle(document.body).getPropertyValue(`--${name}`).trim());
  }
  return colors.get(name);
}

const font = (size, weight = 400) => `${weight} ${size}px ${color("font")}`;

const TASK_COLORS = 6;
const taskKinds = new Map();

function taskKind(task) {
  if (task === null) return "mixed";
  if (!taskKinds.has(task)) taskKinds.set(task, `task${taskKinds.size % TASK_COLORS}`);
  return taskKinds.get(task);
}

function showTip(x, y, title, ...lines) {
  const tip = $("tip");
  tip.replaceChildren(el("b", {}, title), ...lines.filter(Boolean).map((line) => el("div", {}, line)));
  tip.hidden = false;
  const left = Math.min(x + 14, document.documentElement.clientWidth - tip.offsetWidth - 8);
  const top = y + 18 + tip.offsetHeight < innerHeight ? y + 18 : y - tip.offsetHeight - 12;
  tip.style.transform = `translate(${Math.max(left, 8)}px, ${top}px)`;
}

function hideTip() {
  $("tip").hidden = true;
}
