// What the page calls an answer. Among a detector's boxes, "(unknown)" is a false detection.
import { state } from "./connection.js";
import { SKIPPED, UNKNOWN } from "./dom.js";

// A picture from review says for itself whether it is a box. Undefined leaves that to the run.
let isBox;

export const askAboutBox = (value) => (isBox = value);
export const areBoxes = () => Boolean(isBox ?? state.has_boxes);
export const noneTitle = () => (areBoxes() ? "False detection" : "None of these");

export function answerText(label) {
  if (label === SKIPPED) return "skipped";
  return label === UNKNOWN ? noneTitle().toLowerCase() : label;
}
