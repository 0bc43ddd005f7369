// Enlarging an image, showing a box in its frame, and the brightness of all pictures.
import { $, frameAddress, imageAddress } from "./dom.js";
import { placeMap } from "./maps.js";
import { areBoxes } from "./words.js";

const brightnessSliders = document.querySelectorAll(".brightness");
let shown;

// The image that is enlarged, if any.
export const enlarged = () => ($("viewer").open ? shown : undefined);
export const closeViewer = () => $("viewer").close();

// A box is shown in its frame too, for as long as that can be read.
export async function showInFrame(picture, id) {
  picture.removeAttribute("src");
  picture.hidden = !areBoxes();
  if (picture.hidden) return;
  picture.src = frameAddress(id);
  await picture.decode().catch(() => (picture.hidden = picture.complete && !picture.naturalWidth));
}

// A report's `thumbnail` stands in for a picture that is gone.
export function enlarge(id, thumbnail) {
  shown = id;
  $("viewer-image").onerror = ({ target }) => thumbnail && target.src !== thumbnail.src && (target.src = thumbnail.src);
  // Or the picture before this one would stay until it had loaded.
  $("viewer-image").removeAttribute("src");
  $("viewer-image").src = imageAddress(id, "full");
  showInFrame($("viewer-in-frame"), id);
  $("zoom").value = 1;
  zoom();
  $("viewer").showModal();
  placeMap("viewer", id);
}

function zoom() {
  for (const frame of $("viewer-panes").children) zoomIn(frame);
}

// The middle of the view stays where it is.
function zoomIn(frame) {
  const across = (frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth;
  const down = (frame.scrollTop + frame.clientHeight / 2) / frame.scrollHeight;
  frame.style.setProperty("--zoom", $("zoom").value);
  frame.scrollTo(across * frame.scrollWidth - frame.clientWidth / 2, down * frame.scrollHeight - frame.clientHeight / 2);
}

$("zoom").oninput = zoom;
$("viewer").onclose = () => placeMap("viewer", enlarged());
for (const slider of brightnessSliders) {
  slider.oninput = () => {
    document.body.style.setProperty("--brightness", 2 ** slider.value);
    for (const other of brightnessSliders) other.value = slider.value;
  };
}
