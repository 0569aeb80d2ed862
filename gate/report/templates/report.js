// Tooltips, arrow keys and Copy. Without this script every link and every title still works.
const tip = document.getElementById("tip");
const MOST_TAB_STOPS = 20; // in one table or list; with more, the arrow keys take over
let shown = null; // what the tooltip is about: its elements, and whether a key chose them

// The title is taken away, or the browser would show it as well.
function textOf(element) {
  const title = element.querySelector("title");
  element.dataset.tip ??= title?.textContent ?? element.title;
  title?.remove();
  element.removeAttribute("title");
  return element.dataset.tip;
}

function make(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function hideTip() {
  for (const element of shown?.elements ?? []) element.classList.remove("hovered");
  shown = null;
  tip.hidden = true;
}

// Shows the values of one element, or of several with a line each. `hint` comes with keys only.
function showTip(elements, hint) {
  hideTip();
  shown = { elements, byKey: hint !== undefined };
  tip.replaceChildren();
  for (const element of elements) {
    const [value, ...rest] = textOf(element).split("\n");
    const gap = elements.length > 1 ? " · " : "\n";
    if (tip.firstChild) tip.append("\n");
    tip.append(make("b", value), rest.map((line) => gap + line).join(""));
    element.classList.add("hovered");
  }
  if (hint) tip.append(make("small", hint));
  tip.hidden = false;
  placeTip();
}

function placeTip() {
  const boxes = shown.elements.map((element) => element.getBoundingClientRect());
  const top = Math.min(...boxes.map((box) => box.top)) - tip.offsetHeight - 8;
  const below = Math.max(...boxes.map((box) => box.bottom)) + 8;
  const room = document.documentElement.clientWidth - tip.offsetWidth - 8;
  tip.style.left = `${Math.max(8, Math.min(boxes[0].left + 12, room))}px`;
  tip.style.top = `${top >= 0 ? top : Math.max(0, Math.min(below, innerHeight - tip.offsetHeight))}px`;
}

const TITLED = ":is(a, .cell, .bar):is([title], [data-tip])";

addEventListener("pointermove", ({ target }) => {
  if (target.closest?.(".chart")) return;
  const titled = target.closest?.(TITLED);
  if (titled) showTip([titled]);
  else hideTip();
});
addEventListener("focusin", ({ target }) => {
  if (target.closest(".chart") || !target.matches(":focus-visible")) return;
  const hint = target.closest("[data-arrows]") ? "The arrow keys move on." : "";
  if (target.matches(TITLED)) showTip([target], hint);
});
addEventListener("focusout", () => shown?.byKey && hideTip());
addEventListener("keydown", ({ key }) => key === "Escape" && hideTip());
addEventListener("scroll", () => (shown?.byKey ? placeTip() : hideTip()), true);

// Returns the item that a key leads to from `item`, in rows of items.
function findNext(rows, item, key) {
  const at = rows.findIndex((row) => row.includes(item));
  const all = rows.flat();
  const gap = (other) => Math.abs(other.getBoundingClientRect().x - item.getBoundingClientRect().x);
  const nearest = (row) => row?.reduce((best, other) => (gap(other) < gap(best) ? other : best));
  const ends = rows[at].length > 2 ? rows[at] : all;
  switch (key) {
    case "ArrowLeft": return all[all.indexOf(item) - 1] ?? item;
    case "ArrowRight": return all[all.indexOf(item) + 1] ?? item;
    case "ArrowUp": return nearest(rows[at - 1]) ?? item;
    case "ArrowDown": return nearest(rows[at + 1]) ?? item;
    case "Home": return ends[0];
    case "End": return ends.at(-1);
  }
}

// Makes many items one tab stop, within which the arrow keys move.
function shareTabStop(group, items, pickFirst = (rows) => rows[0][0]) {
  if (!items.length) return;
  const byRow = new Map();
  for (const item of items) {
    const row = item.closest("tr, li") ?? item;
    byRow.set(row, [...(byRow.get(row) ?? []), item]);
  }
  const rows = [...byRow.values()];
  const choose = (chosen) => items.forEach((item) => (item.tabIndex = item === chosen ? 0 : -1));
  choose(pickFirst(rows));
  group.dataset.arrows = "";
  group.addEventListener("focusin", ({ target }) => items.includes(target) && choose(target));
  group.addEventListener("keydown", (event) => {
    if (event.altKey || event.metaKey || !items.includes(event.target)) return;
    const next = findNext(rows, event.target, event.key);
    if (!next) return;
    event.preventDefault();
    next.focus();
  });
}

for (const group of document.querySelectorAll("table, .launches, dd .files, .bars")) {
  const find = (selector) => [...group.querySelectorAll(selector)];
  if (group.matches(".nights")) {
    shareTabStop(group, find(".cell:is(a, [title])"), (rows) => rows[0].at(-1));
  } else if (group.matches(".bars")) {
    shareTabStop(group, find(".bar"));
  } else if (find("a").length > MOST_TAB_STOPS) {
    shareTabStop(group, find("a"));
    (group.closest(".scroll") ?? group).before(Object.assign(make("small", "The arrow keys move between these links."), { className: "keys" }));
  }
}

// A page served over plain HTTP has no `navigator.clipboard`, and copies its selection instead.
async function copyText(code) {
  try {
    await navigator.clipboard.writeText(code.textContent);
    return true;
  } catch {
    getSelection().selectAllChildren(code);
    return document.execCommand("copy");
  }
}

for (const button of document.querySelectorAll(".copyable button")) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    button.textContent = (await copyText(button.previousElementSibling)) ? "Copied" : "Press Ctrl+C";
    setTimeout(() => (button.textContent = "Copy"), 2500);
  });
}

for (const grid of document.querySelectorAll(".newest")) grid.scrollLeft = grid.scrollWidth;
