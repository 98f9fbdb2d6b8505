"use strict";
const POLL_MS = 250;
const ANSWER_MS = 2000; // a request that takes longer has failed
const PICTURE_LIFE_MS = 3000; // after which a picture that has a successor is taken down
const PICTURES_AT_ONCE = 4; // a browser has six connections, and the state needs one
const ARMING_MS = 700; // so that the second tap of a double tap cannot confirm
// The badge and the headline of each status, but for "live", whose headline is the phase.
const WORDS = {
  live: ["Live"],
  starting: ["Live", "New case"],
  no_signal: ["No signal", "No signal"],
  ended: ["Ended", "Ended"],
  failed: ["Failed", "Feed failed"],
  no_connection: ["No connection", "No connection"],
  refused: ["Token refused", "Token refused"],
};

const token = new URLSearchParams(location.search).get("token");
const main = document.querySelector("main");
const panels = new Map();
let colours = new Map();
let wordsOf = new Map();

function request(path, query = {}, method = "GET") {
  const parameters = new URLSearchParams(token ? { ...query, token } : query);
  return fetch(`${path}?${parameters}`, { method, signal: AbortSignal.timeout(ANSWER_MS) });
}

// Only a change is written, since a screen reader would repeat the rest.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function fitText(box) {
  const text = box.firstElementChild;
  if (!text) return;
  let fits = 10;
  let tooLarge = Math.min(box.clientHeight, box.clientWidth / 4);
  while (tooLarge - fits > 1) {
    const size = (fits + tooLarge) / 2;
    box.style.fontSize = `${size}px`;
    if (text.scrollWidth > text.clientWidth || text.offsetHeight > box.clientHeight) tooLarge = size;
    else fits = size;
  }
  box.style.fontSize = `${Math.floor(fits)}px`;
}

// A feed's latest sample. It is taken down if the next one does not arrive.
class Picture {
  wanted = null; // names the sample
  loading = false;
  askedAt = 0;
  #shown = null;
  #shownAt = 0;

  constructor(screen, name) {
    this.screen = screen;
    this.name = name;
    this.image = screen.querySelector("img");
    this.image.alt = `The latest picture of ${name}`;
  }

  get isDue() {
    return this.wanted !== null && this.wanted !== this.#shown && !this.loading;
  }

  want(sample) {
    if (this.wanted === null) this.#shownAt = performance.now();
    this.wanted = sample;
    const isLate = sample !== this.#shown && performance.now() - this.#shownAt > PICTURE_LIFE_MS;
    if (sample === null || isLate) this.#shown = null;
    this.image.hidden = this.#shown === null;
    setText(this.screen.querySelector("p"), sample !== null && isLate ? "The picture does not arrive" : "");
  }

  async load() {
    const sample = this.wanted;
    this.loading = true;
    this.askedAt = performance.now();
    try {
      const response = await request(`picture/${encodeURIComponent(this.name)}`);
      if (!response.ok) return;
      const earlier = this.image.src;
      this.image.src = URL.createObjectURL(await response.blob());
      URL.revokeObjectURL(earlier);
      await this.image.decode();
      this.screen.style.setProperty("--shape", this.image.naturalWidth / this.image.naturalHeight);
      this.#shown = sample;
      this.#shownAt = this.askedAt;
      this.want(this.wanted);
      setTimeout(loadPictures); // a connection is free
    } catch {
      // `want` takes the earlier picture down, and the next poll asks again.
    } finally {
      this.loading = false;
    }
  }
}

class Panel {
  feed = {};
  #request = null; // to end a case: its name, and what there is to say about it

  constructor(name) {
    this.name = name;
    this.section = document.querySelector("template").content.firstElementChild.cloneNode(true);
    this.section.setAttribute("aria-label", name);
    this.#part("h1").textContent = name;
    this.#part("button").setAttribute("aria-label", `New case for ${name}`);
    this.#part("button").addEventListener("click", () => question.ask(this));
    this.picture = new Picture(this.#part(".screen"), name);
    new ResizeObserver(() => fitText(this.#part(".phase"))).observe(this.#part(".phase"));
    main.append(this.section);
  }

  #part(selector) {
    return this.section.querySelector(selector);
  }

  get canEndCase() {
    return Boolean(this.feed.case) && ["live", "no_signal"].includes(this.feed.status);
  }

  show(feed) {
    const earlier = this.feed;
    this.feed = feed;
    const isLive = feed.status === "live";
    const [badge, headline = feed.phase] = WORDS[feed.status];
    this.section.dataset.status = feed.status;
    setText(this.#part(".signal"), badge);
    setText(this.#part(".reason"), feed.reason ?? "");
    this.#showHeadline(headline, isLive ? colours.get(feed.phase) : "");
    this.#part("button").disabled = !this.canEndCase;
    if (this.#request?.case !== feed.case) this.#request = null;
    setText(this.#part(".note"), this.#request?.text ?? feed.note ?? "");
    if (feed.timeline !== earlier.timeline) {
      this.#part(".timeline").innerHTML = feed.timeline; // the server escapes its labels
      this.#part(".timeline").setAttribute("aria-label", `Timeline of ${this.name}: ${feed.timeline_text}`);
    }
    setText(this.#part(".case"), feed.case ?? "");
    setText(this.#part(".duration"), feed.duration);
    if (feed.status !== "starting") this.picture.want(isLive ? `${feed.case} ${feed.time_s}` : null);
    if (!isLive) return;
    setText(this.#part(".in-phase"), feed.in_phase);
    setText(this.#part(".latest"), `${feed.latest.phase}, ${Math.round(100 * feed.latest.confidence)}%`);
    setText(this.#part(".latency"), `${Math.round(1000 * feed.latency_s)} ms`);
    this.#part(".unfamiliar").hidden = feed.latest.familiar !== false;
  }

  // A feed that was seen to end stays so: the server is then expected to go.
  showTrouble(status, reason) {
    const isOver = ["ended", "failed"].includes(this.feed.status);
    if (status === "refused" || !isOver) this.show({ ...this.feed, status, reason, note: null });
  }

  #showHeadline(headline, colour) {
    const box = this.#part(".phase");
    box.style.borderColor = colour;
    if (box.textContent === headline) return;
    const text = document.createElement("span");
    for (const word of wordsOf.get(headline) ?? [headline]) text.append(word, document.createElement("wbr"));
    box.replaceChildren(text);
    fitText(box);
  }

  // The request names the case, so a repeat cannot end the next one. The state shows the outcome.
  async endCase(name) {
    const sent = { case: name, text: "Ending this case…" };
    this.#request = sent;
    try {
      const response = await request(`new-case/${encodeURIComponent(this.name)}`, { case: name }, "POST");
      if (!response.ok) sent.text = `The case was not ended (error ${response.status}).`;
    } catch {
      sent.text = "No answer yet. It is safe to press New case again.";
    }
  }
}

// "End this case?" It is about one case, and goes when that has ended.
class Question {
  #dialog = document.querySelector("dialog");
  #confirm = document.getElementById("confirm");
  #panel = null;
  #case = null;
  #arming = null;

  constructor() {
    this.#confirm.addEventListener("click", () => this.#panel.endCase(this.#case));
    this.#dialog.addEventListener("click", (event) => {
      if (event.target === this.#dialog && !this.#confirm.disabled) this.#dialog.close();
    });
    // A held key is one press.
    addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());
  }

  ask(panel) {
    this.#panel = panel;
    this.#case = panel.feed.case;
    setText(document.getElementById("question"), `End the case on ${panel.name}?`);
    setText(
      document.getElementById("consequence"),
      `It has run for ${panel.feed.duration}. The next frame starts a new case. This cannot be undone.`,
    );
    this.#confirm.disabled = true;
    clearTimeout(this.#arming);
    this.#arming = setTimeout(() => (this.#confirm.disabled = false), ARMING_MS);
    this.#dialog.showModal();
  }

  closeIfOutdated() {
    if (!this.#dialog.open) return;
    if (!this.#panel.canEndCase || this.#panel.feed.case !== this.#case) this.#dialog.close();
  }
}

function showModel(state) {
  const caveat = document.getElementById("caveat");
  setText(caveat, state.caveat ?? "");
  caveat.hidden = !state.caveat;
  if (JSON.stringify([...colours]) === JSON.stringify(state.colours)) return;
  colours = new Map(state.colours);
  wordsOf = new Map(state.words);
  const keys = state.colours.map(([label, colour]) => {
    const key = document.createElement("span");
    key.textContent = label;
    key.style.borderColor = colour;
    return key;
  });
  document.getElementById("legend").replaceChildren(...keys);
}

function showFeeds(feeds) {
  for (const [name, panel] of panels) {
    if (feeds.some((feed) => feed.name === name)) continue;
    panel.feed = {};
    panel.section.remove();
    panels.delete(name);
  }
  const columns = feeds.length <= 3 ? 1 : feeds.length <= 8 ? 2 : 3;
  main.style.setProperty("--columns", columns);
  main.style.setProperty("--rows", Math.ceil(feeds.length / columns));
  main.style.setProperty("--picture", columns > 1 ? "34cqw" : "45cqw");
  for (const feed of feeds) {
    if (!panels.has(feed.name)) panels.set(feed.name, new Panel(feed.name));
    panels.get(feed.name).show(feed);
  }
}

function loadPictures() {
  const pictures = [...panels.values()].map((panel) => panel.picture);
  const free = PICTURES_AT_ONCE - pictures.filter((picture) => picture.loading).length;
  const due = pictures.filter((picture) => picture.isDue).sort((a, b) => a.askedAt - b.askedAt);
  for (const picture of due.slice(0, free)) picture.load();
}

function showTrouble(status, reason) {
  for (const panel of panels.values()) panel.showTrouble(status, reason);
  const banner = document.getElementById("trouble");
  setText(banner, `${WORDS[status][0]}: ${reason}`);
  banner.hidden = panels.size > 0;
}

async function poll() {
  try {
    const response = await request("state");
    if (response.status === 401) {
      showTrouble("refused", "the token has changed; reload the page and enter the new one");
    } else {
      const state = await response.json();
      document.getElementById("trouble").hidden = true;
      showModel(state);
      showFeeds(state.feeds);
      loadPictures();
    }
  } catch {
    showTrouble("no_connection", "sprm-run does not answer");
  }
  question.closeIfOutdated();
  setTimeout(poll, POLL_MS);
}

const question = new Question();
poll();
