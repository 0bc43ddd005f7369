// An answer that was given on an old state never erases a newer one. The page says so, and lets the owner insist.
import { saveAnswers } from "./connection.js";
import { counted } from "./dom.js";
import { notify } from "./notices.js";
import { answerText } from "./words.js";

// `newer` has the answers that the server kept in the place of some of the request's. `after` runs once they are replaced.
export function reportConflicts(request, newer, after = () => {}) {
  const lost = request.changes.filter(({ image, label }) => Object.hasOwn(newer ?? {}, image) && newer[image] !== label);
  const dismiss = () => notify("conflict", "");
  if (!lost.length) return;
  const now = newer[lost[0].image];
  const which = lost.length > 1 ? `${counted(lost.length, "image")} have newer answers` : `That image has a newer answer, “${answerText(now) ?? "none"}”`;
  const insist = () => {
    const again = { mode: request.mode, changes: lost.map((change) => ({ ...change, was: newer[change.image] })) };
    dismiss();
    saveAnswers(again, (newest) => reportConflicts(again, newest, after)).then(after);
  };
  const isAnswer = lost.every(({ label }) => label) && !request.isUndo;
  const outcome = request.isUndo ? "so that was not undone" : "so nothing was changed there";
  notify("conflict", `${which}, from another tab or screen, ${outcome}.`, { ...(isAnswer && { "Use my answer instead": insist }), Dismiss: dismiss });
}
