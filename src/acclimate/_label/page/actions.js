// The next steps that the result and the check can advise.
import { send } from "./connection.js";

export const BUTTON_TEXTS = {
  confirm: "Answer the questions",
  teach: "Go to Teach",
  update: "Update the model",
  original: "Keep my original model",
  adapted: "Use the adapted model",
  take: "Take the model",
};

const PLACES = { confirm: "teach", take: "result?section=take" };

export function act(action) {
  if (action === "update") send("update", {});
  else if (action === "original" || action === "adapted") send("handover", { is_adapted: action === "adapted" });
  else location.hash = PLACES[action] ?? action;
}
