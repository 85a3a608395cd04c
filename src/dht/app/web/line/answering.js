// Giving one part an answer. An answer goes only to the picture that is on the screen, and is
// confirmed only once the log has it.
import { api } from "../api.js";
import { requireOperator, toast } from "../state.js";
import { useEffect, useRef, useState } from "../ui.js";

const GLANCE = 250; // ms. A key that comes sooner after a picture was meant for the one before
const DOUBLE_CLICK = 400; // ms
export const RETRY = 500; // ms

export const pictureOf = (key) => `history/${key}/picture`;
export const standing = (answers) => answers.findLast((answer) => answer.counts);
export const said = (label) => label ?? "set aside";
export const who = (answer) => answer.operator || "Somebody";
export const isPassing = (error) => [0, 401, 503].includes(error.status);
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

let lastClick = -Infinity;

/** A click handler that ignores the second half of a double click, or of a double tap. */
export const once = (run) => (event) => {
  if (event.detail > 1 || (event.detail && event.timeStamp - lastClick < DOUBLE_CLICK)) return;
  if (event.detail) lastClick = event.timeStamp;
  run(event);
};

/**
 * `part` is an inspection's details, or null. `onDone(saved)` must bring another `part`, or the
 * same one afresh; `saved` is null if the log does not have the part. `isLeaving` says that
 * another is on its way.
 */
export function useAnswering(part, onDone, isLeaving = false) {
  const src = part?.has_image ? pictureOf(part.record.key) : null;
  const [, redraw] = useState();
  const sight = useRef({}).current; // { src, since } of the picture on the screen
  const work = useRef({}).current; // on this `part`: { outlines, step, trouble, conflict }
  if (sight.src !== src) Object.assign(sight, { src, since: Infinity });
  if (work.part !== part) {
    const outlines = (part && standing(part.answers)?.outlines) ?? [];
    Object.assign(work, { part, outlines, step: "open", trouble: null, conflict: null });
  }
  useEffect(() => () => (work.part = undefined), []);
  const change = (more) => work.part === part && (Object.assign(work, more), redraw({}));
  const isOpenAt = (time) => work.part === part && work.step === "open" && !isLeaving && time >= sight.since + GLANCE;

  /** The service adds a repeated answer once, so it is sent until it is known to have arrived. */
  async function save(answer, seen) {
    const { id, key } = part.record;
    change({ step: "saving", conflict: null });
    for (;;) {
      try {
        const saved = await api.put(`inspections/${id}/label`, { ...answer, key, seen }, { timeout: 15_000 });
        const mine = { ...answer, label: saved.label };
        if (saved.conflict && (saved.conflict.label !== saved.label || saved.conflict.outlines.length)) {
          if (work.part !== part) return toast(`${who(saved.conflict)} answered #${id} first, and that answer counts. Yours is kept too.`, { tone: "warn" });
          // What the notice shows and what the next try has seen must come from one reading.
          const { answers } = await api.get(`history/${key}`);
          return change({ step: "conflict", trouble: null, conflict: { mine, theirs: standing(answers), seen: answers.length } });
        }
        change({ step: "done", trouble: null });
        return onDone({ id, key, label: saved.label, stands: true });
      } catch (error) {
        if (isPassing(error)) {
          change({ trouble: error.message });
          await pause(RETRY);
          continue;
        }
        toast(`The answer for #${id} was not saved. ${error.message}`, { tone: "bad" });
        const isGone = [404, 409].includes(error.status);
        change({ step: isGone ? "done" : "open", trouble: null });
        return isGone && onDone(null);
      }
    }
  }

  return {
    src,
    isReady: isOpenAt(performance.now()),
    isBusy: ["saving", "conflict"].includes(work.step),
    trouble: work.trouble,
    conflict: work.conflict,
    outlines: work.outlines,
    setOutlines: (outlines) => work.step === "open" && change({ outlines }),
    onShown(shown) {
      if (shown !== sight.src) return;
      sight.since = performance.now();
      setTimeout(redraw, GLANCE + 2, {});
    },
    /** False if `event` cannot have been meant for this picture. A null label sets the part aside. */
    answer(label, event) {
      if (!isOpenAt(event.timeStamp)) return false;
      change({ step: "saving" });
      const outlines = work.outlines.map(({ kind, points }) => ({ kind, points }));
      requireOperator().then((operator) => (operator ? save({ label, operator, outlines }, part.answers.length) : change({ step: "open" })));
      return true;
    },
    insist: () => work.step === "conflict" && save(work.conflict.mine, work.conflict.seen),
    giveWay() {
      if (work.step !== "conflict") return;
      const { label } = work.conflict.theirs;
      change({ step: "done", conflict: null });
      onDone({ id: part.record.id, key: part.record.key, label, stands: false });
    },
  };
}
