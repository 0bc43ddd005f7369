// The next steps that a run can advise.
import { send } from "./connection.js";
import { announce } from "./notices.js";

const PLACES = { confirm: "teach", take: "result?section=take" };

async function handOver(isAdapted) {
  if (!(await send("handover", { is_adapted: isAdapted }))) return;
  const [now, other] = isAdapted ? ["the adapted model", "Your original"] : ["your original model", "The adapted one"];
  announce(`The run now hands over ${now}. ${other} is kept, so you can switch back.`, "handover");
  location.hash = `result?section=verdict&model=${isAdapted ? "adapted" : "original"}`;
}

export function act(action) {
  if (action === "update") send("update", {});
  else if (action === "original" || action === "adapted") handOver(action === "adapted");
  else location.hash = PLACES[action] ?? action;
}
