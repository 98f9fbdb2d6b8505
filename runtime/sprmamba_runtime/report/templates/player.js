// Shows a moment of a case in whichever file holds it, or says why it cannot.

const CHECKED_BYTES = 1 << 18; // from the middle of a file, as in playback.py
const DURATION_TOLERANCE_S = 0.5;
const CASE_TOLERANCE_S = 2; // a case's length is in whole seconds
const SHORTEST_WAIT_S = 0.1; // between sound and picture; less is the encoders' delay
const IS_FIREFOX = "mozHasAudio" in HTMLVideoElement.prototype;
const USE_OVERLAY = "Add --overlay to the sprm-run command for a copy that browsers can play.";

async function adler32(file) {
  const start = Math.max(0, Math.floor((file.size - CHECKED_BYTES) / 2));
  let low = 1;
  let high = 0;
  for (const byte of new Uint8Array(await file.slice(start, start + CHECKED_BYTES).arrayBuffer())) {
    low = (low + byte) % 65521;
    high = (high + low) % 65521;
  }
  return high * 65536 + low;
}

function lengthOf(url) {
  const video = document.createElement("video");
  return new Promise((answer) => {
    video.onloadedmetadata = video.onerror = () => answer(video.duration);
    video.src = url;
  });
}

class Player {
  #source = null; // the file that is loaded, or is loading
  #ready = false;
  #wanted = { time: 0, play: false };

  // `onTime` is told the time in the case whenever that changes.
  constructor(data, onTime) {
    this.video = document.querySelector("video");
    this.parts = data.parts;
    this.duration = data.duration_s;
    this.overlayName = data.overlay?.name;
    this.onTime = onTime;
    this.time = 0;
    const overlays = data.overlay ? [this.#overlay(data.overlay.url)] : [];
    for (const part of this.parts) part.sources = [...this.#places(part), ...overlays];

    const video = this.video;
    video.addEventListener("loadedmetadata", () => this.#loaded());
    video.addEventListener("error", () => this.#failed());
    video.addEventListener("timeupdate", () => this.#moved());
    video.addEventListener("ended", () => this.#ended());
    video.addEventListener("ratechange", () => {
      // Loading another file goes back to the default speed.
      if (video.defaultPlaybackRate !== video.playbackRate) {
        video.defaultPlaybackRate = video.playbackRate;
      }
    });
    const input = document.querySelector("#files input");
    document.getElementById("open")?.addEventListener("click", () => input.click());
    input?.addEventListener("change", async () => {
      await this.#open([...input.files]);
      input.value = ""; // else choosing the same file again would do nothing
    });
  }

  partAt(time) {
    return this.parts.findLast((part) => part.start_s <= time);
  }

  seek(time, play) {
    this.#wanted = { time, play };
    this.#report(time);
    const part = this.partAt(time);
    if (!part) return this.#stop("These results were made from features, so there is no video.");
    const source = part.sources.find((source) => !source.fault && time <= (source.reach ?? Infinity));
    if (!source) return this.#stop(this.#whyNot(part));
    if (source !== this.#source) return this.#load(source);
    if (!this.#ready) return;
    this.#say("");
    this.video.currentTime = time + source.offset;
    if (play) this.video.play().catch(() => {}); // a later seek may interrupt it
  }

  // Where the video was, and beside the report.
  #places(part) {
    if (!part.media_type) return [];
    const urls = new Set([part.url]);
    if (this.parts.filter((other) => other.name === part.name).length === 1) {
      urls.add(`./${part.url.split("/").pop()}`);
    }
    return [...urls].map((url) => this.#original(part, url));
  }

  // `offset` leads from the case's clock to the player's.
  #original(part, url) {
    // Firefox starts every file at zero; the others keep the file's clock.
    const firstFrame = part.first_frame_s - (IS_FIREFOX ? part.file_start_s : 0);
    return { url, part, name: part.name, offset: firstFrame - part.start_s };
  }

  // One overlay video holds all the parts.
  #overlay(url) {
    return { url, name: this.overlayName, offset: 0 };
  }

  #load(source) {
    this.#source = source;
    this.#ready = false;
    this.video.src = source.url;
  }

  #loaded() {
    const source = this.#source;
    if (!source) return;
    if (!this.video.videoWidth) return this.#giveUp("unplayable"); // only its sound would play
    if (!source.verified && !this.#hasRightLength(source)) return this.#giveUp("another");
    if (source.part && this.#misplacesPicture(source.part)) return this.#giveUp("misplaced");
    // Chromium takes the length of an MP4 whose clock starts late for its end.
    const startsLate = source.part?.file_start_s > DURATION_TOLERANCE_S;
    source.reach = this.video.duration - source.offset + (startsLate ? 0 : CASE_TOLERANCE_S);
    this.#ready = true;
    document.getElementById("playing").textContent = `Showing ${source.name}.`;
    this.seek(this.#wanted.time, this.#wanted.play);
  }

  // A page may not read a file that the user has not opened, so the length is all that it can check.
  #hasRightLength({ part }) {
    const found = this.video.duration;
    if (!part) return this.#isCaseLength(found);
    if (!part.duration_s || !Number.isFinite(found)) return true;
    const lengths = [part.duration_s, part.duration_s + part.file_start_s];
    return lengths.some((length) => Math.abs(found - length) <= DURATION_TOLERANCE_S);
  }

  // Firefox 153 misreads the wait before the picture of an MP4 whose sound starts first.
  #misplacesPicture(part) {
    const wait = part.first_frame_s - part.file_start_s;
    if (!IS_FIREFOX || !part.media_type.includes("mp4") || wait < SHORTEST_WAIT_S) return false;
    const { buffered } = this.video;
    return !buffered.length || Math.abs(buffered.start(0) - wait) > DURATION_TOLERANCE_S;
  }

  #isCaseLength(seconds) {
    return Math.abs(seconds - this.duration) <= CASE_TOLERANCE_S;
  }

  #failed() {
    if (!this.#source) return;
    if (!this.#ready) return this.#giveUp(this.#source.verified ? "unplayable" : "missing");
    // The next click loads the file again.
    this.#stop(
      `This browser cannot decode ${this.#source.name} at ${clock(this.time)}. ` +
        "Click another moment to go on, or open the copy that --overlay makes.",
    );
  }

  #giveUp(fault) {
    this.#source.fault = fault;
    this.seek(this.#wanted.time, this.#wanted.play);
  }

  #whyNot(part) {
    if (part.sources.some((source) => !source.fault)) {
      return `This browser cannot reach ${clock(this.time)} in ${part.name}. ${USE_OVERLAY}`;
    }
    const faults = part.sources.filter((source) => source.part).map((source) => source.fault);
    if (faults.includes("unplayable") || !this.video.canPlayType(part.media_type ?? "")) {
      return `This browser cannot play ${part.name}, which is ${part.format}. ${USE_OVERLAY}`;
    }
    if (faults.includes("misplaced")) {
      return `This browser mistimes ${part.name}, whose sound starts before its picture. ${USE_OVERLAY}`;
    }
    if (faults.includes("another")) {
      return `The ${part.name} that was found has another length, so it is not this case's video.`;
    }
    return `${part.name} is neither where it was nor beside this report. Open it from this computer.`;
  }

  #moved() {
    if (!this.#ready || this.video.error) return;
    this.#report(Math.max(this.#source.part?.start_s ?? 0, this.video.currentTime - this.#source.offset));
  }

  #ended() {
    const part = this.#source?.part;
    const next = part && this.parts[this.parts.indexOf(part) + 1];
    if (next) this.seek(next.start_s, true);
  }

  async #open(files) {
    const refused = [];
    for (const file of files) {
      const checksum = await adler32(file);
      const same = this.parts.filter((part) => part.size === file.size && part.checksum === checksum);
      const url = URL.createObjectURL(file);
      if (file.name === this.overlayName && this.#isCaseLength(await lengthOf(url))) {
        const overlay = this.#overlay(url);
        for (const part of this.parts) part.sources.unshift(overlay);
      } else if (same.length) {
        for (const part of same.filter((part) => part.media_type)) {
          part.sources.unshift({ ...this.#original(part, url), verified: true });
        }
      } else {
        refused.push(file.name);
      }
    }
    const names = [...this.parts.map((part) => part.name), this.overlayName].join(" or ");
    document.getElementById("refusal").textContent = refused.length
      ? `Not opened: ${refused.join(", ")}. It is not the video of these results, which is ${names}.`
      : "";
    if (refused.length < files.length) this.seek(this.time, false);
  }

  #report(time) {
    this.time = time;
    this.onTime(time);
  }

  #stop(message) {
    this.#source = null;
    this.#ready = false;
    this.video.pause();
    document.getElementById("playing")?.replaceChildren();
    this.#say(message);
  }

  #say(message) {
    const notice = document.getElementById("no-video");
    notice.textContent = message;
    notice.hidden = !message;
    this.video.hidden = Boolean(message);
  }
}
