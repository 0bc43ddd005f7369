// The heat map, which lies over the image that is asked about and over an enlarged one.
import { state } from "./connection.js";
import { $ } from "./dom.js";

export const MAP_KEY = ".";
const MOST_KEPT = 20;

// For each place that can show a map, the image that is there. The viewer covers the question, so it comes first.
const images = { viewer: undefined, question: undefined };
// The server's latest replies, by the run's version and the image.
const made = new Map();
let isOn = false;
let isAllowed = true;
let isFetching = false;

export function placeMap(place, id) {
  images[place] = id;
  render();
}

// A map would sway an answer that tests the model.
export function allowMaps(allowed) {
  isAllowed = allowed;
  render();
}

export function toggleMap() {
  if (!isAllowed || !Object.values(images).some(Boolean)) return;
  isOn = !isOn;
  // A map that was refused may be on offer by now.
  for (const [key, { layer }] of made) if (!layer) made.delete(key);
  render();
}

function render() {
  for (const [place, id] of Object.entries(images)) {
    const key = isOn && isAllowed && id && `${state.version} ${id}`;
    const { layer, caption } = key ? (made.get(key) ?? { caption: "Making the heat map…" }) : {};
    const [picture, button] = [$(`${place}-map`), $(`${place}-map-button`)];
    // A new element, or the last image's map would stay until this one had loaded.
    if (picture.firstChild?.src !== layer) picture.replaceChildren(...(layer ? [Object.assign(new Image(), { src: layer, alt: "" })] : []));
    $(`${place}-caption`).textContent = caption ?? "";
    button.disabled = !isAllowed;
    button.setAttribute("aria-pressed", isOn && isAllowed);
    if (key && !made.has(key)) fetchMap(key, id);
  }
}

// One at a time, since a browser opens few connections and an answer must never wait for one.
async function fetchMap(key, id) {
  if (isFetching) return;
  isFetching = true;
  try {
    const response = await fetch(`maps/${id}`);
    made.set(key, response.ok ? await response.json() : { caption: await response.text() });
  } catch {
    made.set(key, { caption: "There is no heat map, since the server does not answer." });
  }
  if (made.size > MOST_KEPT) made.delete(made.keys().next().value);
  isFetching = false;
  render();
}

for (const place of Object.keys(images)) $(`${place}-map-button`).onclick = toggleMap;
