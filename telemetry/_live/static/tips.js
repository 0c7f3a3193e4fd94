// The tooltip of the timeline and the charts, for a mouse, a finger and the keyboard.
"use strict";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** The drawing that the tooltip is about, and a function that gives `[x, y, title, ...lines]`. */
let tipped = null;

function refreshTip() {
  const tip = $("tip"), [x, y, title, ...lines] = tipped?.describe() ?? [];
  tip.hidden = title === undefined;
  if (tip.hidden) return;
  tip.replaceChildren(el("b", {}, title), ...lines.filter(Boolean).map((line) => el("div", {}, line)));
  const box = tipped.node.getBoundingClientRect(), below = box.top + y + 18;
  const left = Math.min(box.left + x + 14, document.documentElement.clientWidth - tip.offsetWidth - 8);
  const top = below + tip.offsetHeight < innerHeight ? below : below - tip.offsetHeight - 30;
  tip.style.transform = `translate(${Math.max(left, 8)}px, ${top}px)`;
}

/**
 * Give a drawing its tooltip. It chooses something with `pick(x, y, reach)` or `step(across, down)`,
 * and says what that is with `describe()`. A mouse picks again as the drawing moves under it, whereas
 * what a finger or a key chose stays chosen until the focus leaves.
 */
function explain(node, { pick, step, describe }) {
  const show = (describe) => {
    tipped?.node.classList.remove("tipped");
    tipped = describe && { node, describe };
    tipped?.node.classList.add("tipped");
    refreshTip();
  };
  const hide = () => tipped?.node === node && show(null);
  const pickAt = ({ clientX, clientY }, reach) => {
    const { left, top } = node.getBoundingClientRect();
    pick(clientX - left, clientY - top, reach);
  };
  node.addEventListener("pointermove", (event) => {
    if (event.pointerType !== "touch") show(() => (pickAt(event, 1), describe()));
  });
  node.addEventListener("pointerleave", (event) => event.pointerType !== "touch" && hide());
  node.addEventListener("pointerup", (event) => {
    if (event.pointerType !== "touch") return;
    pickAt(event, 24);
    show(describe);
  });
  const move = (across, down) => {
    step(across, down);
    show(describe);
    setText($("spoken"), [...$("tip").children].map((line) => line.textContent).join(". "));
  };
  node.addEventListener("focus", () => node.matches(":focus-visible") && move(0, 0));
  node.addEventListener("blur", hide);
  node.addEventListener("keydown", (event) => {
    if (event.key === "Escape") hide();
    if (!(event.key in ARROWS)) return;
    event.preventDefault();
    move(...ARROWS[event.key]);
  });
  addEventListener("pointerdown", (event) => node.contains(event.target) || hide());
}

addEventListener("scroll", refreshTip);
