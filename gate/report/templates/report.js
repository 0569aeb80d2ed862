// Hover values. Without this script the browser still shows each mark's own title.
const tip = document.getElementById("tip");
const REACH = 40; // pixels
let current = null;

function nearestMark(plot, event) {
  const box = plot.getBoundingClientRect();
  let nearest = null, least = REACH;
  for (const mark of plot.querySelectorAll(".mark")) {
    const x = box.left + mark.x.baseVal.value, y = box.top + mark.y.baseVal.value;
    const distance = Math.hypot(x - event.clientX, y - event.clientY);
    if (distance < least) [nearest, least] = [mark, distance];
  }
  return nearest;
}

// The title is taken away, or the browser would show it as well.
function textOf(element) {
  const title = element.querySelector("title");
  element.dataset.tip ??= title?.textContent ?? element.title;
  title?.remove();
  element.removeAttribute("title");
  return element.dataset.tip;
}

function show(event) {
  const plot = event.target.closest?.(".chart")?.querySelector(".plot");
  current?.classList.remove("hovered");
  current = plot ? nearestMark(plot, event) : event.target.closest?.("a.cell");
  tip.hidden = !current;
  if (!current) return;
  current.classList.add("hovered");
  tip.textContent = textOf(current);
  const room = document.documentElement.clientWidth - tip.offsetWidth - 8;
  const above = event.clientY - tip.offsetHeight - 14;
  tip.style.left = `${Math.max(8, Math.min(event.clientX + 12, room))}px`;
  tip.style.top = `${above < 0 ? event.clientY + 20 : above}px`;
}

addEventListener("pointermove", show);
addEventListener("pointerdown", show);
addEventListener("scroll", () => (tip.hidden = true));
addEventListener("click", (event) => {
  if (event.pointerType !== "touch" && current?.dataset.link) location.href = current.dataset.link;
});
for (const grid of document.querySelectorAll(".newest")) grid.scrollLeft = grid.scrollWidth;
