// Every request goes through here, so that each carries the token and none waits for ever.
import { query, shared } from "./state.js";
import { useCallback, useEffect, useState } from "./vendor/preact-hooks.js";

const PATIENCE = 30_000; // ms
export const SILENCES = {
  down: "The service cannot be reached.",
  hung: "The service is not answering.",
};

/** ok, down, hung, locked (a token is needed) or refused (the token is wrong). */
export const connection = shared("ok");

/** `status` is 0 where no answer came, so a change may or may not have been made. */
export class ApiError extends Error {
  constructor(message, status, body) {
    super(message);
    Object.assign(this, { status, body });
  }
}

export const setToken = (token) => sessionStorage.setItem("token", token);

/** Resolves to { headers, content }. `path` is what follows /v1/, and `read` is json or blob. */
export async function request(path, { method = "GET", params, body, signal, timeout = PATIENCE, read = "json", keepalive } = {}) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` } : {};
  if (body !== undefined && !(body instanceof FormData || body instanceof Blob)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const url = [`v1/${path}`, query(params)].filter(Boolean).join(path.includes("?") ? "&" : "?");
  let response;
  try {
    const signals = [AbortSignal.timeout(timeout), signal].filter(Boolean);
    response = await fetch(url, { method, headers, body, keepalive, signal: AbortSignal.any(signals) });
    if (response.ok) return { headers: response.headers, content: response.status === 204 ? null : await response[read]() };
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new ApiError(SILENCES[error.name === "TimeoutError" ? "hung" : "down"], 0);
  }
  if (response.status === 401 && token === sessionStorage.getItem("token")) connection.set(token ? "refused" : "locked");
  const problem = await response.json().catch(() => ({})); // a proxy's refusal is not JSON
  const message = problem.error ?? `the service answered ${response.status}.`;
  throw new ApiError(message.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()), response.status, problem);
}

const send = (method) => async (path, body, options) => (await request(path, { ...options, method, body })).content;

export const api = {
  get: async (path, params, options) => (await request(path, { ...options, params })).content,
  post: send("POST"),
  put: send("PUT"),
  delete: send("DELETE"),
  /** A plain link would not carry the token. */
  async download(path, params, name) {
    const { content } = await request(path, { params, read: "blob", timeout: 20 * PATIENCE });
    const href = URL.createObjectURL(content);
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(URL.revokeObjectURL, 60_000, href);
  },
};

/**
 * GETs `path` (unless it is null), and again `every` so many ms, or once a lost service is back.
 * `data` is never that of other parameters, unless `keep` asks for it while the new is `loading`.
 */
export function useApi(path, params, { every, keep = false } = {}) {
  const asked = path && `${path}?${query(params)}`;
  const [got, setGot] = useState({});
  const [round, setRound] = useState(0);
  const isUp = connection.use() === "ok";
  useEffect(() => {
    if (!path || !isUp) return;
    const stop = new AbortController();
    let timer;
    async function load() {
      const outcome = await api.get(path, params, { signal: stop.signal }).then(
        (data) => ({ data, error: null }),
        (error) => ({ error }),
      );
      if (stop.signal.aborted) return;
      setGot((old) => ({ ...(old.asked === asked && old), ...outcome, asked }));
      const isPassing = [0, 503].includes(outcome.error?.status);
      if (every || isPassing) timer = setTimeout(load, every ?? 2000);
    }
    load();
    return () => (stop.abort(), clearTimeout(timer));
  }, [asked, every, round, isUp]);
  const isCurrent = got.asked === asked;
  return {
    data: isCurrent || keep ? got.data : undefined,
    error: isCurrent ? got.error : null,
    loading: Boolean(path) && !isCurrent,
    reload: useCallback(() => setRound((count) => count + 1), []),
  };
}
