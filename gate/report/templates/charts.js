// Charts: values by pointer and by key, and labels that keep clear of each other.
const REACH = 40, OVERLAP = 7, LANE = 14, GAP = 6; // pixels
const MOST_LINES = 16; // in a tooltip; with more, the neighbouring steps are left to their own
const MOST_LANES = 4; // of labels above a chart; a mark's tooltip repeats its label

const placeOf = (mark) => ({ x: mark.x.baseVal.value, y: mark.y.baseVal.value });
const distance = (one, other) => Math.hypot(one.x - other.x, one.y - other.y);

function findNearest(marks, point) {
  let nearest = null, least = REACH;
  for (const mark of marks) {
    const away = distance(placeOf(mark), point);
    if (away < least) [nearest, least] = [mark, away];
  }
  return nearest;
}

// One link under all the marks is the chart's tab stop, and leads where the chosen mark does.
// So a click or a tap near a mark is one on a real link, with all that a browser offers for it.
function addReach(plot) {
  const [reach, area] = ["a", "rect"].map((tag) => document.createElementNS(plot.namespaceURI, tag));
  for (const [name, value] of Object.entries({ x: -6, y: -6 })) area.setAttribute(name, value);
  area.style.width = area.style.height = "calc(100% + 12px)";
  reach.append(area);
  reach.classList.add("reach");
  reach.setAttribute("tabindex", 0);
  reach.setAttribute("aria-label", plot.getAttribute("aria-label"));
  reach.setAttribute("aria-describedby", tip.id);
  plot.prepend(reach);
  return reach;
}

function follow(plot) {
  const marks = [...plot.querySelectorAll(".mark")];
  const reach = addReach(plot);
  let column = Infinity; // where the keys are; the newest run comes first

  function choose(chosen, hint) {
    const link = chosen[0]?.closest("a")?.getAttribute("href");
    if (link) reach.setAttribute("href", link);
    else reach.removeAttribute("href");
    if (chosen.length) showTip(chosen, hint && `${hint}${link ? " Enter opens the run." : ""}`);
    else hideTip();
  }

  function point(event) {
    const box = plot.getBoundingClientRect();
    const pointer = { x: event.clientX - box.left, y: event.clientY - box.top };
    const mark = event.target.closest(".mark") ?? findNearest(marks, pointer);
    if (!mark) return choose([]);
    const place = placeOf(mark);
    const others = marks.filter((x) => x !== mark && distance(placeOf(x), place) < OVERLAP);
    const crowded = others.length >= MOST_LINES;
    choose([mark, ...others.filter((other) => !crowded || placeOf(other).x === place.x)]);
  }

  function move(by) {
    const across = (mark) => parseFloat(mark.getAttribute("x"));
    const columns = [...new Set(marks.map(across))].sort((a, b) => a - b);
    column = Math.max(0, Math.min(columns.length - 1, by(Math.min(column, columns.length - 1))));
    choose(marks.filter((mark) => across(mark) === columns[column]), "← and → move on.");
  }

  const moves = { ArrowLeft: (n) => n - 1, ArrowRight: (n) => n + 1, Home: () => 0, End: () => Infinity };
  const figure = plot.parentElement;
  figure.addEventListener("pointermove", point);
  figure.addEventListener("pointerdown", point);
  figure.addEventListener("focusin", () => reach.matches(":focus-visible") && move((n) => n));
  figure.addEventListener("keydown", (event) => {
    if (!moves[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    move(moves[event.key]);
  });
}

// Puts each label into the first lane that has room for it, or else hides it. Returns the lanes.
function spread(labels, mostLanes, findRoom) {
  const lanes = [];
  const widths = labels.map((label) => label.getComputedTextLength());
  labels.forEach((label, n) => {
    const start = findRoom(label, label.x.baseVal[0].value, widths[n]), end = start + widths[n] + GAP;
    let lane = 0;
    while (lanes[lane]?.some(([from, to]) => from < end && start < to)) lane++;
    label.dataset.lane = lane;
    if (lane < mostLanes) (lanes[lane] ??= []).push([start, end]);
    else label.style.display = "none";
  });
  return lanes.length;
}

function placeLabels(plot) {
  const room = plot.getBoundingClientRect().width;
  if (!room) return; // it is folded
  const [flags, ticks, spans] = [".flag", ".tick", ".span"].map((kind) => [...plot.querySelectorAll(kind)]);
  for (const label of [...flags, ...ticks]) label.style.display = "";
  spread(ticks, 1, (label, x, width) => {
    const start = Math.max(-GAP, Math.min(x - width / 2, room + GAP - width));
    label.setAttribute("dx", start - (x - width / 2));
    return start;
  });
  const lanes = spread(flags, MOST_LANES, (label, x, width) => {
    const dx = x + 4 + width > room ? -4 - width : 4;
    label.setAttribute("dx", dx);
    return x + dx;
  });
  flags.forEach((label, n) => {
    const y = -9 - LANE * label.dataset.lane;
    label.setAttribute("y", y);
    spans[n].querySelector("line")?.setAttribute("y1", label.style.display ? 0 : y - 9);
  });
  plot.parentElement.style.setProperty("--lanes", Math.max(lanes, 1));
}

const resized = new ResizeObserver((entries) => entries.forEach(({ target }) => placeLabels(target)));
for (const plot of document.querySelectorAll(".plot")) {
  follow(plot);
  resized.observe(plot);
}
