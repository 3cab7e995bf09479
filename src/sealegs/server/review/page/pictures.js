// Fetches pictures a few at a time. One that has left the page by its turn is never asked for.

import { el, fill } from "./dom.js";
import { fetchPicture, server } from "./server.js";

// A browser has six connections, and an answer must not wait for one.
const AT_ONCE = 4;
const KEPT = 600;
const KEPT_IF_LARGE = 12;

const kept = { small: new Map(), large: new Map() };
let waiting = [];
let fetching = 0;

export function picture(row, { large = false } = {}) {
  const frame = el(".picture");
  if (!server.status.has_images) return fill(frame, el("span.quiet", "Only its embedding is stored"));
  const job = { frame, row, large };
  if (kept[large ? "large" : "small"].has(row)) load(job);
  else waiting.push(job);
  queueMicrotask(next);
  return frame;
}

export function fetchAhead(row) {
  if (server.status.has_images) load({ frame: el(".picture"), row, large: true });
}

function next() {
  waiting = waiting.filter((job) => job.frame.isConnected);
  while (fetching < AT_ONCE && waiting.length) {
    const urgent = waiting.findIndex((job) => job.large || isInSight(job.frame));
    fetching += 1;
    load(waiting.splice(Math.max(urgent, 0), 1)[0]).finally(() => {
      fetching -= 1;
      next();
    });
  }
}

function isInSight(frame) {
  const { top, bottom } = frame.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

async function load({ frame, row, large }) {
  const blobs = kept[large ? "large" : "small"];
  const blob = blobs.get(row) ?? fetchPicture(large ? `${row}?large` : row);
  blobs.delete(row);
  blobs.set(row, blob);
  if (blobs.size > (large ? KEPT_IF_LARGE : KEPT)) blobs.delete(blobs.keys().next().value);
  try {
    const src = URL.createObjectURL(await blob);
    const free = () => URL.revokeObjectURL(src);
    fill(frame, el("img", { onload: free, onerror: free, alt: "", draggable: false, src }));
  } catch (error) {
    blobs.delete(row);
    fill(frame, el("span.quiet", error.message));
  }
}
