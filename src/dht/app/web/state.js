// What screens share: the address, the operator's name and passing messages.
import { useLayoutEffect, useState } from "./vendor/preact-hooks.js";

/** A value that lives outside any component. `use()` draws its caller again when it changes. */
export function shared(value) {
  const listeners = new Set();
  return {
    get: () => value,
    set(next) {
      if (next === value) return;
      value = next;
      for (const listener of listeners) listener({});
    },
    use() {
      const [, redraw] = useState();
      useLayoutEffect(() => (listeners.add(redraw), () => listeners.delete(redraw)), []);
      return value;
    },
  };
}

/** Leaves out what is empty, and repeats the name for each item of a list. */
export function query(params = {}) {
  const pairs = Object.entries(params).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  return new URLSearchParams(pairs.filter(([, value]) => (value ?? "") !== "")).toString();
}

function readAddress() {
  const [, screen, rest] = location.hash.match(/^#?\/?([^?]*)\??(.*)/);
  return { screen, params: Object.fromEntries(new URLSearchParams(rest)) };
}

export const address = shared(readAddress());
addEventListener("hashchange", () => address.set(readAddress()));

export const link = (screen, params) => `#/${[screen, query(params)].filter(Boolean).join("?")}`;

export function go(screen, params, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", link(screen, params));
  address.set(readAddress());
}

export const operator = shared(localStorage.getItem("operator")?.trim() ?? "");
export const naming = shared(null); // while the name is asked for, what to call with it

/** Resolves to the name, or to null if the dialog is closed. */
export const askOperator = () =>
  new Promise((resolve) => {
    naming.set((name) => {
      if (name) {
        localStorage.setItem("operator", name);
        operator.set(name);
      }
      naming.set(null);
      resolve(name);
    });
  });

export const requireOperator = async () => operator.get() || askOperator();

export const toasts = shared([]);
export const dismiss = (gone) => toasts.set(toasts.get().filter((each) => each !== gone));

/** `tone` is good, warn or bad. `action` is { label, run }. */
export function toast(text, { tone = "good", action } = {}) {
  const added = { text, tone, action };
  toasts.set([...toasts.get().filter((each) => each.text !== text).slice(-2), added]);
  setTimeout(dismiss, tone === "good" ? 4000 : 12_000, added);
}
