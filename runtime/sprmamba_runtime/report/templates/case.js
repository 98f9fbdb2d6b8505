// A case's report: the timeline, its close-up and the list all follow the player.

const data = JSON.parse(document.getElementById("case").textContent);
const duration = data.duration_s;
const colours = new Map(data.colours);
const byId = (id) => document.getElementById(id);
const ROUNDING_S = 1e-3; // of stored times
const STAY_S = 10; // for so long after a stretch, "next" and "previous" still count from it
const WIDTHS_S = [15, 30, 60, 120, 300, 600, 1800].filter((width) => width < duration);

let view = data.views[0];
let zoom = WIDTHS_S.includes(120) ? WIDTHS_S.indexOf(120) : WIDTHS_S.length; // the last is none
let closeUpStart = 0;
let visited = null; // the stretch that was last stepped to
let currentRow = null;

function clock(seconds) {
  const whole = Math.floor(seconds + ROUNDING_S);
  const twoDigits = (number) => String(number).padStart(2, "0");
  return `${Math.floor(whole / 3600)}:${twoDigits(Math.floor(whole / 60) % 60)}:${twoDigits(whole % 60)}`;
}

// Of stretches that begin with their start and end, the one that holds the time.
function stretchAt(stretches, time) {
  const moment = Math.min(time + ROUNDING_S, duration - ROUNDING_S);
  return stretches.find(([start, end]) => start <= moment && moment < end);
}

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function percent(seconds, whole) {
  return `${(100 * seconds) / whole}%`;
}

function show(time) {
  byId("cursor").hidden = false;
  byId("cursor").style.left = percent(Math.min(time, duration), duration);
  showPhase(time);
  followInList(time);
  showSteps(time);
  const width = WIDTHS_S[zoom];
  if (!width) return;
  if (time < closeUpStart || (time >= closeUpStart + width && time < duration)) drawCloseUp(time);
  byId("close-up").querySelector(".cursor").style.left = percent(time - closeUpStart, width);
}

function showPhase(time) {
  const phase = stretchAt(view.spans, time)?.[2];
  const truth = stretchAt(data.truth, time)?.[2];
  const part = player.partAt(time);
  const details = [
    clock(time),
    truth && `truth: ${truth}`,
    stretchAt(data.unfamiliar, time) ? "unfamiliar picture" : stretchAt(data.doubtful, time) && "doubtful",
    data.parts.length > 1 && `part ${data.parts.indexOf(part) + 1} of ${data.parts.length}: ${part.name}`,
  ];
  const swatch = element("i", "swatch");
  swatch.style.background = colours.get(phase) ?? "none";
  const name = element("strong", "", phase ?? "No usable picture");
  byId("now").replaceChildren(swatch, name, ` · ${details.filter(Boolean).join(" · ")}`);
}

// It scrolls the list alone, and not while the reader is looking at another part of it.
function followInList(time, always = false) {
  const rows = [...byId("segments").tBodies[0].rows];
  const row = rows.findLast((row) => Number(row.dataset.start) <= time + ROUNDING_S) ?? rows[0];
  if (row === currentRow && !always) return;
  const scroller = byId("segments").parentElement;
  const isInSight = (row) => {
    const top = row.offsetTop - scroller.scrollTop;
    return top >= byId("segments").tHead.offsetHeight - 1 && top + row.offsetHeight <= scroller.clientHeight + 1;
  };
  if ((always || !currentRow || isInSight(currentRow)) && !isInSight(row)) {
    scroller.scrollTop = row.offsetTop - (scroller.clientHeight - row.offsetHeight) / 2;
  }
  currentRow?.classList.remove("now");
  currentRow?.removeAttribute("aria-current");
  row.classList.add("now");
  row.setAttribute("aria-current", "true");
  currentRow = row;
}

function drawCloseUp(middle) {
  const width = WIDTHS_S[zoom];
  byId("close-up-row").hidden = byId("frame").hidden = !width;
  byId("zoom-in").disabled = zoom === 0;
  byId("zoom-out").disabled = !width;
  if (!width) return;
  closeUpStart = Math.max(0, Math.min(Math.round(middle - width / 2), duration - width));
  const place = (node, start, end) => {
    const from = Math.max(start, closeUpStart);
    node.style.left = percent(from - closeUpStart, width);
    node.style.width = percent(Math.min(end, closeUpStart + width) - from, width);
    return node;
  };
  const lane = (className, stretches, draw) => {
    const node = element("div", className);
    for (const [start, end, phase] of stretches) {
      if (end > closeUpStart && start < closeUpStart + width) node.append(place(draw(phase), start, end));
    }
    return node;
  };
  const block = (phase) => {
    const node = element("span", "");
    node.append(element("span", "", phase));
    node.title = phase;
    node.style.background = colours.get(phase);
    return node;
  };
  const lanes = [lane("lane", view.spans, block)];
  if (data.truth.length) {
    lanes.push(lane("lane", data.truth, block));
    lanes.push(lane("lane thin", view.wrong, () => element("span", "wrong")));
  }
  const step = width === 15 ? 5 : width / 6;
  const axis = element("div", "axis");
  for (let tick = Math.ceil(closeUpStart / step) * step; tick < closeUpStart + 0.9 * width; tick += step) {
    axis.append(place(element("span", "", clock(tick)), tick, tick + step));
  }
  byId("close-up").replaceChildren(...lanes, axis, element("div", "cursor"));
  byId("frame").style.left = percent(closeUpStart, duration);
  byId("frame").style.width = percent(width, duration);
}

const steppers = [
  { group: byId("wrong-steps"), stretches: () => view.wrong },
  { group: byId("doubtful-steps"), stretches: () => data.doubtful },
].filter(({ group }) => group);

// The stretches before and after the time. Playing on a little does not skip any.
function neighbours(stretches, time) {
  const staying = visited && time >= visited[0] - ROUNDING_S && time < visited[1] + STAY_S;
  const from = staying ? visited[0] : time;
  return {
    previous: stretches.findLast(([start]) => start < from - ROUNDING_S),
    current: staying ? stretchAt(stretches, from) : undefined,
    next: stretches.find(([start]) => (staying ? start > from : start >= from - ROUNDING_S)),
  };
}

function showSteps(time) {
  for (const { group, stretches } of steppers) {
    const { previous, current, next } = neighbours(stretches(), time);
    const count = stretches().length;
    const text = current ? `${stretches().indexOf(current) + 1} of ${count}` : `(${count})`;
    const output = group.querySelector("output");
    if (output.textContent !== text) output.textContent = text;
    group.firstElementChild.disabled = !previous;
    group.lastElementChild.disabled = !next;
  }
}

// What every click does. A click in the close-up leaves that where it is.
function go(time, { stretch = null, centre = true } = {}) {
  visited = stretch;
  if (centre) drawCloseUp(time);
  followInList(time, true);
  player.seek(time, true);
  byId("player").scrollIntoView({ block: "nearest" });
}

function shareOfWidth(event) {
  const box = event.currentTarget.getBoundingClientRect();
  return Math.min(Math.max((event.clientX - box.left) / box.width, 0), 1 - 1e-9);
}

function redraw() {
  drawCloseUp(player.time);
  show(player.time);
}

function switchView(number) {
  if (view === data.views[number]) return;
  view = data.views[number];
  for (const shown of document.querySelectorAll(".view")) {
    const other = shown.nextElementSibling.content;
    const leaving = [...shown.childNodes];
    shown.replaceChildren(other);
    for (const node of leaving) other.append(node);
  }
  for (const [index, button] of [...byId("views").children].entries()) {
    button.setAttribute("aria-pressed", index === number);
  }
  visited = null;
  followInList(player.time, true);
  redraw();
}

byId("lanes").addEventListener("click", (event) => go(duration * shareOfWidth(event)));
byId("close-up").addEventListener("click", (event) => {
  go(Math.floor(closeUpStart + WIDTHS_S[zoom] * shareOfWidth(event)), { centre: false });
});
byId("list").addEventListener("click", (event) => {
  const row = event.target.closest("tr[data-start]");
  if (row) go(Number(row.dataset.start));
});
for (const { group, stretches } of steppers) {
  const step = (direction) => {
    const stretch = neighbours(stretches(), player.time)[direction];
    if (stretch) go(stretch[0], { stretch });
  };
  group.firstElementChild.addEventListener("click", () => step("previous"));
  group.lastElementChild.addEventListener("click", () => step("next"));
}
for (const [id, change] of [["zoom-in", -1], ["zoom-out", 1]]) {
  byId(id).addEventListener("click", () => {
    zoom += change;
    redraw();
  });
}
for (const [number, button] of [...(byId("views")?.children ?? [])].entries()) {
  button.addEventListener("click", () => switchView(number));
}

const player = new Player(data, show);
drawCloseUp(0);
player.seek(0, false);
