// Enlarging an image, and the brightness of all of them.
import { $, imageAddress } from "./dom.js";
import { placeMap } from "./maps.js";

const brightnessSliders = document.querySelectorAll(".brightness");
let shown;

// The image that is enlarged, if any.
export const enlarged = () => ($("viewer").open ? shown : undefined);
export const closeViewer = () => $("viewer").close();

export function enlarge(id) {
  shown = id;
  // Or the picture before this one would stay until it had loaded.
  $("viewer-image").removeAttribute("src");
  $("viewer-image").src = imageAddress(id, "full");
  $("zoom").value = 1;
  zoom();
  $("viewer").showModal();
  placeMap("viewer", id);
}

// The middle of the view stays where it is.
function zoom() {
  const frame = $("viewer-frame");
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
