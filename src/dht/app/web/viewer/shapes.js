// Outlines over a stage, and the drawing and editing of them. A shape is { kind, points }, in the
// image's pixels: a box has two opposite corners, and a polygon three or more points. It may have a
// `label`, a `colour`, and `proposed` (dashed, and not editable). Other fields are kept as they are.
import { classes, html, useKeys, useLayoutEffect, useRef, useState } from "../ui.js";
import { clamp } from "./stage.js";

const SLACK = 4; // screen pixels that a click may move
const REACH = 12; // screen pixels from a polygon's first point, within which a click closes it
const TINY = 14; // screen pixels; a smaller shape gets a ring

export function boxOf({ points }) {
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}

function cornersOf(shape) {
  if (shape.kind !== "box") return shape.points;
  const [x0, y0, x1, y1] = boxOf(shape);
  return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]];
}

const distance = ([x0, y0], [x1, y1]) => Math.hypot(x1 - x0, y1 - y0);
const hasArea = (shape) => (([x0, y0, x1, y1]) => x1 > x0 && y1 > y0)(boxOf(shape));

function tidy(shape) {
  const rounded = { ...shape, points: shape.points.map((point) => point.map(Math.round)) };
  const [x0, y0, x1, y1] = boxOf(rounded);
  return shape.kind === "box" ? { ...shape, points: [[x0, y0], [x1, y1]] } : rounded;
}

function moved(shape, dx, dy, { width, height }) {
  const [x0, y0, x1, y1] = boxOf(shape);
  const [right, down] = [clamp(dx, -x0, width - x1), clamp(dy, -y0, height - y1)];
  return { ...shape, points: shape.points.map(([x, y]) => [x + right, y + down]) };
}

const withCorner = (shape, corner, point) => ({
  ...shape,
  points: shape.kind === "box" ? [cornersOf(shape)[(corner + 2) % 4], point] : shape.points.with(corner, point),
});

// Leaflet would start to pan on these.
const stop = (event) => event.stopPropagation();
const grip = (onPointerDown) => ({ onPointerDown, onMouseDown: stop, onTouchStart: stop });

function Outline({ stage, shape, isSelected, ...rest }) {
  const points = cornersOf(shape).map((point) => stage.toScreen(point));
  const [x0, y0, x1, y1] = boxOf({ points });
  const isTiny = Math.max(x1 - x0, y1 - y0) < TINY && !isSelected;
  const text = points.join(" ");
  return html`<g class=${classes("shape", shape.proposed && "proposed", isSelected && "selected")} style=${{ color: shape.colour }} ...${rest}>
    <polygon class="halo" points=${text} /><polygon points=${text} />
    ${isTiny && html`<circle cx=${(x0 + x1) / 2} cy=${(y0 + y1) / 2} r=${TINY} />`}
    ${shape.label && html`<text x=${x0 < 0 && x1 > 0 ? 4 : x0} y=${y0 < 30 && y1 > 0 ? y1 + (isTiny ? 28 : 16) : y0 - (isTiny ? 18 : 7)}>${shape.label}</text>`}
  </g>`;
}

/** `onChange(shapes)` is called once for each finished gesture. Without it, nothing is editable.
 *  `isBare` hides the shapes that are not. */
export function Shapes({ stage, shapes, isBare, tool, selected, onSelect, onChange, within }) {
  const [draft, setDraft] = useState(null); // { index, shape } of the one that is being dragged
  const [path, setPath] = useState([]); // of the polygon that is being drawn
  const [pointer, setPointer] = useState(null);
  const gesture = useRef();
  const chosen = onChange && !shapes[selected]?.proposed ? shapes[selected] : null;

  function commit(index, shape) {
    if (!hasArea((shape = tidy(shape)))) return;
    onChange(shapes.toSpliced(index, 1, shape));
    onSelect(index);
  }

  /** Follows the pointer with `shapeAt(place, start)`. Escape, or a second finger, calls it off. */
  function drag(event, index, shapeAt) {
    if (event.button || !event.isPrimary) return;
    const [start, from] = [stage.under(event), [event.clientX, event.clientY]];
    const { signal } = (gesture.current = new AbortController());
    let shape;
    signal.onabort = () => setDraft(null);
    addEventListener("pointermove", (move) => {
      if (!move.isPrimary) return gesture.current.abort();
      if (!shape && distance(from, [move.clientX, move.clientY]) < SLACK) return;
      setDraft({ index, shape: (shape = shapeAt(stage.under(move), start)) });
    }, { signal });
    addEventListener("pointerup", () => (gesture.current.abort(), shape && commit(index, shape)), { signal });
    addEventListener("pointercancel", () => gesture.current.abort(), { signal });
  }

  function closePath() {
    if (path.length >= 3) commit(shapes.length, { kind: "polygon", points: path });
    setPath([]);
  }

  function click({ originalEvent: event }) {
    if (tool !== "polygon") return tool === "move" && !event.target.closest(".shape, .handle") && onSelect(null);
    const point = stage.under(event);
    const isNear = (other, reach) => distance(point, other) * stage.scale < reach;
    if (path.length >= 3 && (isNear(path[0], REACH) || isNear(path.at(-1), SLACK))) closePath();
    else if (!path.length || !isNear(path.at(-1), SLACK)) setPath([...path, point]);
  }

  useLayoutEffect(() => {
    const events = { click, mousemove: (event) => path.length && setPointer(stage.under(event.originalEvent)) };
    stage.map.on(events);
    return () => stage.map.off(events);
  });
  useLayoutEffect(() => (setPath([]), () => gesture.current?.abort()), [tool]);

  const remove = () => (onChange(shapes.toSpliced(selected, 1)), onSelect(null));
  useKeys({
    enter: path.length > 0 && closePath,
    escape: (path.length > 0 || draft || chosen) && (() => (gesture.current?.abort(), setPath([]), onSelect(null))),
    backspace: path.length ? () => setPath(path.slice(0, -1)) : chosen && remove,
    delete: chosen && remove,
  }, { within, first: true });

  const pick = (shape, index) => (event) => {
    onSelect(index);
    if (onChange && !shape.proposed) drag(event, index, ([x, y], [x0, y0]) => moved(shape, x - x0, y - y0, stage.info));
  };
  const shown = draft ? shapes.toSpliced(draft.index, 1, draft.shape) : shapes;
  const corners = chosen && !path.length ? cornersOf(shown[selected]) : [];
  const middles = chosen?.kind === "polygon" && !draft ? corners.map((a, at) => a.map((v, axis) => (v + corners[(at + 1) % corners.length][axis]) / 2)) : [];
  const handle = (point, kind, events) => {
    const [cx, cy] = stage.toScreen(point);
    return html`<g class="handle ${kind}" ...${events}><circle class="reach" cx=${cx} cy=${cy} r="14" /><circle cx=${cx} cy=${cy} r=${kind === "corner" ? 5 : 3.5} /></g>`;
  };
  const dropCorner = (at) => () => chosen.points.length > 3 && commit(selected, { ...chosen, points: chosen.points.toSpliced(at, 1) });

  return html`<svg class=${classes("shapes", `tool-${tool}`, onChange && "editable")}>
    ${tool === "box" && html`<rect class="sheet" width="100%" height="100%"
      ...${grip((event) => drag(event, shapes.length, (place, start) => ({ kind: "box", points: [start, place] })))} />`}
    ${shown.map((shape, index) => !(isBare && (shape.proposed || !onChange)) && html`<${Outline} stage=${stage} shape=${shape} isSelected=${index === selected}
      ...${onChange && tool === "move" ? grip(pick(shape, index)) : {}} />`)}
    ${tool !== "polygon" && middles.map((point, at) => handle(point, "middle",
      grip((event) => drag(event, selected, (place) => ({ ...chosen, points: chosen.points.toSpliced(at + 1, 0, place) })))))}
    ${tool !== "polygon" && corners.map((point, at) => handle(point, "corner",
      { ...grip((event) => drag(event, selected, (place) => withCorner(chosen, at, place))), onDblClick: dropCorner(at) }))}
    ${path.length > 0 && html`<g class="path">
      <polyline points=${[...path, pointer ?? path.at(-1)].map((point) => stage.toScreen(point)).join(" ")} />
      ${path.map((point) => handle(point, "corner"))}
    </g>`}
  </svg>`;
}
