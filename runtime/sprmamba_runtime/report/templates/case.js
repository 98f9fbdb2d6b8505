"use strict";
const video = document.querySelector("video");
const lanes = document.getElementById("lanes");
const cursor = document.getElementById("cursor");
const noVideo = document.getElementById("no-video");
const rows = [...document.querySelectorAll("#segments tbody tr")];
const parts = JSON.parse(video.dataset.parts);
const duration = Number(lanes.dataset.duration);
let part = null;
let wanted = 0;
let firstFrame = null; // its time on the loaded file's own clock, which need not start at zero

function showVideo(playable) {
  video.hidden = !playable;
  noVideo.hidden = playable;
}

function mark(time) {
  cursor.hidden = false;
  cursor.style.left = `${(100 * Math.min(time, duration)) / duration}%`;
  const holds = ({ start, end }) => Number(start) <= time + 1e-3 && time + 1e-3 < Number(end);
  for (const row of rows) row.classList.toggle("now", holds(row.dataset));
}

function seek(time) {
  mark((wanted = time));
  const holder = parts.filter(({ start }) => start <= time).pop();
  if (holder !== part) {
    part = holder;
    firstFrame = null;
    showVideo(part.url !== null);
    if (part.url !== null) video.src = part.url;
  } else if (firstFrame !== null) {
    video.currentTime = firstFrame + time - part.start;
  }
}

video.addEventListener("loadeddata", () => {
  firstFrame ??= video.currentTime;
  seek(wanted);
});
video.addEventListener("error", () => showVideo(false));
video.addEventListener("timeupdate", () => {
  if (firstFrame !== null) mark(part.start + video.currentTime - firstFrame);
});
video.addEventListener("ended", () => {
  const next = parts[parts.indexOf(part) + 1];
  if (!next) return;
  seek(next.start);
  video.play().catch(() => {});
});
lanes.addEventListener("click", (event) => {
  const box = lanes.getBoundingClientRect();
  seek(Math.max(0, (duration * (event.clientX - box.left)) / box.width));
});
for (const row of rows) row.addEventListener("click", () => seek(Number(row.dataset.start)));
noVideo.querySelector("input").addEventListener("change", (event) => {
  if (!event.target.files.length) return;
  part.url = URL.createObjectURL(event.target.files[0]);
  part = null;
  seek(wanted);
});
seek(0);
