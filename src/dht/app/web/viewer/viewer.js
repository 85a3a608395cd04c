// The one viewer of every screen.
import { connection } from "../api.js";
import { count, figure } from "../format.js";
import { shared } from "../state.js";
import { Button, classes, Empty, html, Spinner, useEffect, useKeys, useLayoutEffect, useRef, useState } from "../ui.js";
import { Contrast } from "./contrast.js";
import { fetchPicture, loadPreview } from "./pictures.js";
import { boxOf, Shapes } from "./shapes.js";
import { Stage } from "./stage.js";

export { preload, Thumbnail } from "./pictures.js";

const TOOLS = [["move", "hand", "Move and edit", "V"], ["box", "square", "Draw a box", "B"], ["polygon", "pentagon", "Draw a polygon", "P"]];
const layers = shared({ heat: true, outlines: true, reference: false }); // they stay from one image to the next

/** { picture, error } of `src` alone. While other levels load, the last picture of it stays. */
function usePreview(src, levels) {
  const [got, setGot] = useState({});
  const isUp = connection.use() === "ok";
  useLayoutEffect(() => {
    if (!src) return;
    let [isWanted, timer] = [true];
    const load = () =>
      loadPreview(src, levels ?? undefined).then(
        (picture) => isWanted && setGot({ src, picture }),
        (error) => {
          if (!isWanted) return;
          setGot((old) => (old.src === src && old.picture ? old : { src, error }));
          if ([0, 503].includes(error.status)) timer = setTimeout(load, 1000);
        },
      );
    load();
    return () => ((isWanted = false), clearTimeout(timer));
  }, [src, levels?.low, levels?.high, isUp]);
  return got.src === src ? got : {};
}

/** Keeps a stage in step with its picture. `onOpen` is called when another image is on it. */
function Pane({ stageRef, src, picture, error, caption, onOpen, onMove, children }) {
  const element = useRef();
  const moved = useRef();
  moved.current = onMove;
  useLayoutEffect(() => {
    const stage = (stageRef.current = new Stage(element.current, () => moved.current()));
    return () => (stage.destroy(), (stageRef.current = null));
  }, []);
  useLayoutEffect(() => {
    const stage = stageRef.current;
    const isNew = !stage.info || stage.src !== src;
    if (isNew) stage.clear();
    if (!picture) return;
    stage.show(src, picture);
    if (isNew) onOpen();
    onMove();
  }, [src, picture]);
  return html`<div class="pane">
    <div ref=${element} class="stage" role="img" aria-label=${caption ?? "The image"}>${children}</div>
    ${caption && html`<span class="caption">${caption}</span>`}
    ${error ? html`<${Empty} icon="image" title="No picture">${error.message}<//>` : src && !picture && html`<${Spinner} />`}
  </div>`;
}

/** The whole image in small, with a frame round what is in sight. */
function Overview({ stage }) {
  const { width, height } = stage.info;
  const [x0, y0, x1, y1] = stage.visible;
  if ((x1 - x0) * (y1 - y0) > 0.97 * width * height) return null;
  function point(event) {
    if (!event.buttons) return;
    const box = event.currentTarget.getBoundingClientRect();
    event.currentTarget.setPointerCapture(event.pointerId);
    stage.lookInside([((event.clientX - box.x) / box.width) * width, ((event.clientY - box.y) / box.height) * height]);
  }
  const share = (part, whole) => `${(100 * part) / whole}%`;
  const frame = { left: share(x0, width), top: share(y0, height), width: share(x1 - x0, width), height: share(y1 - y0, height) };
  return html`<div class=${classes("overview", width > 4 * height && "long", height > 4 * width && "tall")}
    style=${{ "--shape": width / height }} onPointerDown=${point} onPointerMove=${point}>
    <img src=${stage.url} alt="" draggable=${false} /><div style=${frame}></div>
  </div>`;
}

/** The image's size, or the pixel under the pointer with its value in the file. */
function Readout({ stage }) {
  const [place, setPlace] = useState(null);
  const [read, setRead] = useState({});
  const { width, height, depth } = stage.info;
  useEffect(() => {
    const pixelOf = (event) => stage.under(event.originalEvent).map((value, axis) => Math.min(Math.floor(value), stage.whole[2 + axis] - 1));
    const point = (event) => stage.info && setPlace(pixelOf(event));
    const events = { mousemove: point, click: point, mouseout: () => setPlace(null) };
    stage.map.on(events);
    return () => stage.map.off(events);
  }, []);
  const at = place?.join(", ");
  useEffect(() => {
    if (!place || stage.scale < 3) return;
    const look = { box: [...place, place[0] + 1, place[1] + 1] };
    const take = ({ url, info }) => (URL.revokeObjectURL(url), setRead({ at, values: info.pixel }));
    const timer = setTimeout(() => fetchPicture(stage.src, look).then(take, () => {}), 150);
    return () => clearTimeout(timer);
  }, [at]);
  const values = read.at === at && read.values?.map(depth === 32 ? figure : String).join(" ");
  return html`<span class="readout">${at ? `${at}${values ? ` = ${values}` : ""}` : `${count(width)} × ${count(height)}${depth > 8 ? `, ${depth}-bit` : ""}`}</span>`;
}

/**
 * src        the picture's route (see pictures.js); null shows nothing
 * shapes     outlines (see shapes.js); with `onChange(shapes)` they can be drawn and edited
 * selected   the chosen shape's index, with `onSelect(index)`; leave both out if you need neither
 * heat       { url, box }, from `heat_of`
 * focus      the box that "Go to the defect" shows; by default the first shape's
 * reference  { src, caption } of a good part to show beside it
 * onShown    called with `src` once its picture is on the screen
 * onError    called with the error if it cannot be had
 */
export function Viewer({ src, shapes = [], onChange, selected, onSelect, heat, focus, reference, onShown, onError }) {
  const [root, main, beside, isFollowing] = [useRef(), useRef(), useRef(), useRef(false)];
  const [, redraw] = useState();
  const [tool, setTool] = useState("move");
  const [own, setOwn] = useState({}); // what the user chose for this image alone
  const [hasContrast, setHasContrast] = useState(false);
  const on = layers.use();
  const { levels, index } = own.src === src ? own : {};
  const choose = (more) => setOwn((old) => ({ ...(old.src === src && old), ...more, src }));
  const [chosen, select] = onSelect ? [selected, onSelect] : [index, (next) => choose({ index: next })];

  const { picture, error } = usePreview(src, levels);
  const hasReference = Boolean(reference && on.reference);
  // The good part gets the same levels, or a part that is too dark would look like it.
  const good = usePreview(hasReference && picture ? reference.src : null, picture && { low: picture.info.low, high: picture.info.high, depth: picture.info.depth });
  const stage = picture && main.current?.info && main.current.src === src ? main.current : null;
  const target = shapes[chosen] ? boxOf(shapes[chosen]) : (focus ?? (shapes[0] && boxOf(shapes[0])));

  useLayoutEffect(() => main.current.setHeat(on.heat ? heat : null), [stage, src, heat?.url, on.heat]);
  useLayoutEffect(() => {
    if (!stage) return;
    const frame = requestAnimationFrame(() => onShown?.(src));
    return () => cancelAnimationFrame(frame);
  }, [stage, src]);
  useEffect(() => void (error && onError?.(error)), [error]);

  function lead(leader, follower) {
    if (follower.current && leader.current && !isFollowing.current) {
      isFollowing.current = true;
      follower.current.follow(leader.current);
      isFollowing.current = false;
    }
    redraw({});
  }
  const flip = (name) => () => layers.set({ ...on, [name]: !on[name] });
  const pan = (x, y) => () => stage?.map.panBy([120 * x, 120 * y], { animate: false });
  const hasOutlines = shapes.some((shape) => shape.proposed || !onChange); // what can be edited always shows
  const keys = {
    "+": () => stage?.zoomBy(1),
    "=": () => stage?.zoomBy(1),
    "-": () => stage?.zoomBy(-1),
    f: () => stage?.fit(),
    z: target && (() => stage?.closeUp(target)),
    h: heat && flip("heat"),
    o: hasOutlines && flip("outlines"),
    g: reference && flip("reference"),
    c: () => setHasContrast(!hasContrast),
    ...(onChange && Object.fromEntries(TOOLS.map(([name, , , key]) => [key.toLowerCase(), () => setTool(name)]))),
  };
  useKeys(keys, { within: root });
  useKeys({ w: pan(0, -1), a: pan(-1, 0), s: pan(0, 1), d: pan(1, 0) }, { within: root, repeat: true });
  const button = (icon, title, shortcut, pressed) =>
    html`<${Button} kind="quiet" icon=${icon} title=${title} shortcut=${shortcut} pressed=${pressed}
      disabled=${!keys[shortcut.toLowerCase()]} onClick=${keys[shortcut.toLowerCase()] || undefined} />`;
  const canDelete = shapes[chosen] && !shapes[chosen].proposed;

  return html`<div ref=${root} class="viewer" data-shown=${stage ? src : undefined}>
    <div class="panes">
      <div class="main-pane">
        <${Pane} stageRef=${main} src=${src} picture=${picture} error=${error} onOpen=${() => main.current.open(target)} onMove=${() => lead(main, beside)}>
          ${stage && html`<${Shapes} key=${src} stage=${stage} shapes=${shapes} isBare=${!on.outlines} tool=${onChange ? tool : "move"}
            selected=${chosen} onSelect=${select} onChange=${onChange} within=${root} />`}
        <//>
        ${stage && html`<${Overview} stage=${stage} />`}
      </div>
      ${hasReference && html`<${Pane} stageRef=${beside} src=${reference.src} ...${good} caption=${reference.caption ?? "Good part"}
        onOpen=${() => lead(main, beside)} onMove=${() => (beside.current?.isHandled ? lead(beside, main) : null)} />`}
      ${stage && hasContrast && html`<${Contrast} stage=${stage} onChange=${(next) => choose({ levels: next })} />`}
    </div>
    <div class="viewer-bar" role="toolbar" aria-label="Viewer">
      ${onChange && html`<div>
        ${TOOLS.map(([name, icon, title, key]) => button(icon, title, key, tool === name))}
        <${Button} kind="quiet" icon="trash" title="Delete the shape" shortcut="Delete" disabled=${!canDelete}
          onClick=${() => (onChange(shapes.toSpliced(chosen, 1)), select(null))} />
      </div>`}
      <div>
        ${button("minus", "Zoom out", "-")}
        <button type="button" class="button quiet zoom" title="Show the image at its own size" onClick=${() => stage?.zoomBy(-Math.log2(stage.scale))}>
          ${stage ? `${Math.round(100 * stage.scale)}%` : "–"}
        </button>
        ${button("plus", "Zoom in", "+")}${button("maximize", "Show the whole image", "F")}${button("crosshair", "Go to the defect", "Z")}
      </div>
      <div>
        ${button("flame", "Heat", "H", Boolean(heat) && on.heat)}
        ${button("square-dashed", "Outlines", "O", hasOutlines && on.outlines)}
        ${button("contrast", "Contrast", "C", hasContrast)}${button("columns-2", "A good part beside it", "G", hasReference)}
      </div>
      ${stage && html`<${Readout} key=${src} stage=${stage} />`}
    </div>
  </div>`;
}
