// Pictures come through fetch, since an <img> cannot send the token. A `src` is a route under
// /v1/ that answers with `Pictures.respond`, and must name one image for good: it is cached.
import { connection, request } from "../api.js";
import { query } from "../state.js";
import { classes, html, Icon, useEffect, useRef, useState } from "../ui.js";

export const PREVIEW = 1400;
const THUMBNAIL = 200;
const AT_ONCE = 3; // thumbnails under way, of the browser's six connections

/** Resolves to { url, info }, once the browser has decoded it. The caller revokes `url`. */
export async function fetchPicture(src, look, signal) {
  const { headers, content } = await request(src, { params: look, read: "blob", signal });
  const image = Object.assign(new Image(), { src: URL.createObjectURL(content) });
  await image.decode();
  return { url: image.src, image, info: JSON.parse(headers.get("picture-info")) };
}

/** `load`, remembering its latest results. */
function remembering(most, load) {
  const known = new Map();
  return (src, look) => {
    const key = `${src} ${query(look)}`;
    const picture = known.get(key) ?? load(src, look);
    known.delete(key);
    known.set(key, picture);
    picture.catch(() => known.get(key) === picture && known.delete(key));
    if (known.size > most) {
      const [[oldest, dropped]] = known;
      known.delete(oldest);
      dropped.then(({ url }) => URL.revokeObjectURL(url), () => {});
    }
    return picture;
  };
}

export const loadPreview = remembering(16, (src, look) => fetchPicture(src, { size: PREVIEW, ...look }));

/** So that the viewer shows `src` at once when its turn comes. */
export const preload = (src) => void loadPreview(src).catch(() => {});

const loadThumbnail = remembering(1500, (src, look) => fetchPicture(src, look));
const waiting = new Set();
let running = 0;

function runWaiting() {
  for (const job of waiting) {
    if (running >= AT_ONCE) return;
    waiting.delete(job);
    running++;
    job().finally(() => (running--, runWaiting()));
  }
}

/** Fills its box, which is square unless styled, and loads once it is nearly in sight. */
export function Thumbnail({ src, alt = "", size = THUMBNAIL, class: more }) {
  const box = useRef();
  const [got, setGot] = useState({});
  const isUp = connection.use() === "ok";
  useEffect(() => {
    if (!isUp) return;
    let isWanted = true;
    async function job() {
      const outcome = await loadThumbnail(src, { size }).catch((error) => ({ error }));
      if (isWanted) setGot({ src, ...outcome });
    }
    const sight = new IntersectionObserver((entries) => {
      waiting[entries.at(-1).isIntersecting ? "add" : "delete"](job);
      runWaiting();
    }, { rootMargin: "200px", scrollMargin: "200px" });
    sight.observe(box.current);
    return () => ((isWanted = false), sight.disconnect(), waiting.delete(job));
  }, [src, size, isUp]);
  const { url, error } = got.src === src ? got : {};
  return html`<span ref=${box} class=${classes("thumbnail", more)} title=${error?.message}>
    ${url && html`<img src=${url} alt=${alt} draggable=${false} />`}${error && html`<${Icon} name="ban" />`}
  </span>`;
}
