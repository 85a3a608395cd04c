// This page's place in the shared queue.
import { api } from "../api.js";
import { operator, toast } from "../state.js";
import { useEffect, useRef, useState } from "../ui.js";
import { preload } from "../viewer/viewer.js";
import { isPassing, pause, pictureOf, RETRY } from "./answering.js";

const LOOK = 1000; // ms between two looks at an empty queue
const RENEW = 5000; // ms; a claim lasts 30 s
const AWAY = 300_000; // ms without a key or a touch, after which the part is free for others
export const AFTER = 150; // ms that other work waits, so that the next part has the processor to itself
const MOST_LATER = 200;

let lastInput = 0;
for (const name of ["keydown", "pointerdown", "pointermove", "wheel"]) {
  addEventListener(name, (event) => (lastInput = event.timeStamp), { capture: true, passive: true });
}

/** `part` is undefined at first, and null while there is none. It changes only when asked to. */
export function useQueue(product) {
  const [state, setState] = useState({ isLeaving: true });
  const own = useRef({ claim: `claims/${crypto.getRandomValues(new Uint32Array(4)).join("-")}`, later: [], turn: 0 }).current;
  const name = () => operator.get() || null;

  /** Asks until there is an answer, unless something else is asked for meanwhile. */
  async function bring(ask) {
    const turn = ++own.turn;
    setState((old) => ({ ...old, isLeaving: true }));
    while (turn === own.turn) {
      try {
        const next = await ask();
        if (turn !== own.turn) return;
        setState(next);
        if (next.part) return;
        await pause(LOOK);
      } catch (error) {
        if (turn !== own.turn) return;
        if (error.status === 404) return (toast(error.message, { tone: "bad" }), advance());
        setState((old) => ({ ...old, error }));
        await pause(isPassing(error) ? RETRY : 10 * RETRY);
      }
    }
  }

  const advance = () =>
    bring(async () => {
      const { part, ahead, awaiting } = await api.post(`${own.claim}/next`, { operator: name(), product, later: own.later }, { timeout: 15_000 });
      if (part?.has_image) preload(pictureOf(part.record.key));
      setTimeout(() => ahead.map(pictureOf).forEach(preload), AFTER);
      return { part, awaiting };
    });

  async function hold({ record }) {
    const held = await api.put(`${own.claim}/part`, { operator: name(), key: record.key }).catch((error) => ({ isGone: error.status === 404 }));
    setState((old) => (old.part?.record === record ? { ...old, ...held } : old));
  }

  useEffect(() => {
    const release = () => api.delete(own.claim, undefined, { keepalive: true }).catch(() => {});
    advance();
    addEventListener("pagehide", release);
    return () => (own.turn++, removeEventListener("pagehide", release));
  }, [product]);
  useEffect(() => () => void api.delete(own.claim).catch(() => {}), []);

  useEffect(() => {
    if (!state.part || state.isLeaving) return;
    const since = performance.now();
    const isHere = () => !document.hidden && performance.now() - Math.max(lastInput, since) < AWAY;
    if (state.isVisit) hold(state.part);
    const timer = setInterval(() => isHere() && hold(state.part), RENEW);
    return () => clearInterval(timer);
  }, [state.part, state.isLeaving]);

  return {
    ...state,
    advance,
    open: (key) => bring(async () => ({ part: await api.get(`history/${key}`), isVisit: true })),
    leaveForLater() {
      const { id } = state.part.record;
      own.later = [...own.later.filter((each) => each !== id), id].slice(-MOST_LATER);
      advance();
    },
  };
}
