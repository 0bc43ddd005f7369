// What the page calls an answer. Among a detector's boxes, "(unknown)" is a false detection.
import { state } from "./connection.js";
import { SKIPPED, UNKNOWN } from "./dom.js";

export const noneTitle = () => (state.has_boxes ? "False detection" : "None of these");

export function answerText(label) {
  if (label === SKIPPED) return "skipped";
  return label === UNKNOWN ? noneTitle().toLowerCase() : label;
}
