// One image in the viewer, with its label, its shapes and what a model proposes.
import { api, useApi } from "../api.js";
import { fileName, plural, when } from "../format.js";
import { toast } from "../state.js";
import { Button, Decision, Dialog, html, Notice, Problem, useAction, useEffect, useKeys, useRef, useState } from "../ui.js";
import { boxOf } from "../viewer/shapes.js";
import { preload, Viewer } from "../viewer/viewer.js";
import { ClassPicker, UndoRedo, useOverview } from "./classes.js";
import { colourOf, Dot, signed } from "./common.js";

const SAME = 0.5; // of a proposal's box that a shape must cover, for it to count as drawn

function isDrawn(proposal, shapes) {
  const [x0, y0, x1, y1] = boxOf(proposal);
  const shared = ([a0, b0, a1, b1]) => Math.max(0, Math.min(x1, a1) - Math.max(x0, a0)) * Math.max(0, Math.min(y1, b1) - Math.max(y0, b0));
  return shapes.some((shape) => shared(boxOf(shape)) >= SAME * (x1 - x0) * (y1 - y0));
}

/** The saved shapes of one image. Changes show at once, and are saved in their order. */
function useShapes(id, onSaved) {
  const [detail, setDetail] = useState(null);
  const [error, setError] = useState(null);
  const [draft, setDraft] = useState(null); // what is not confirmed yet
  const queue = useRef(Promise.resolve());
  const load = () => api.get(`workbench/images/${id}`).then((got) => (setDetail(got), setDraft(null), setError(null)), setError);
  useEffect(() => void (id && load()), []);
  function change(shapes) {
    setDraft(shapes);
    if (shapes.some((shape) => !shape.label)) return;
    const body = { shapes: shapes.map(({ kind, label, points }) => ({ kind, label, points })) };
    queue.current = queue.current
      .then(async () => {
        const saved = await signed("put", `images/${id}/shapes`, body);
        if (saved) (setDetail(saved), onSaved(await api.get("workbench/labels"))); // so that Undo means this change
      })
      .catch((failure) => toast(failure.message, { tone: "bad" }))
      .then(() => setDraft((now) => (now === shapes ? null : now)));
  }
  return { detail, error, shapes: draft ?? detail?.shapes ?? [], isSaving: Boolean(draft), change, load, settled: () => queue.current };
}

function Sheet({ tile, result, overview, onChanged, lastClass, within, navigation, guard }) {
  const { detail, error, shapes, isSaving, change, load, settled } = useShapes(tile.id, onChanged);
  const [selected, setSelected] = useState(null);
  const [isShown, setShown] = useState(false);
  const asked = tile.id && !result && overview.model ? `workbench/images/${tile.id}/proposal` : null;
  const proposal = useApi(asked, { model: overview.model });
  const found = result ?? proposal.data;
  const { classes } = overview;
  const good = classes.find((each) => each.is_good)?.name;
  const label = detail?.image.label;
  const isUnnamed = (guard.current = shapes.some((shape) => !shape.label));

  const proposals = (found?.regions ?? [])
    .map(({ label, polygon }) => ({ kind: "polygon", label, points: polygon, proposed: true }))
    .filter((each) => !isDrawn(each, shapes));
  const shown = [...shapes, ...proposals].map((shape) => ({ ...shape, colour: shape.label && !shape.proposed ? colourOf(classes, shape.label) : undefined }));
  const usualClass = label && label !== good ? label : lastClass.current;
  const named = (shape, name) => ({ ...shape, proposed: false, label: name });
  const accepted = (shape) => named(shape, classes.some(({ name }) => name === shape.label) ? shape.label : usualClass);
  const accept = (some) => (change([...shapes, ...some.map(accepted)]), setSelected(some.length > 1 ? null : shapes.length));

  function edit(next) {
    change(next.filter((shape) => !shape.proposed).map((shape) => named(shape, shape.label ?? usualClass)));
  }
  // The viewer selects a new shape at the end of all that it shows, which is after the proposals.
  const drawn = useRef(null);
  const select = (index) => (setSelected(drawn.current !== null && index === shown.length ? drawn.current : index), (drawn.current = null));
  const onChange = (next) => ((drawn.current = next.length > shown.length ? shapes.length : null), edit(next));

  const [labelImage, busy] = useAction(async (name) => {
    await settled();
    onChanged(await signed("post", "labels", { images: [tile.id], label: name }));
    setSelected(null);
    await load();
  });
  function pick(name) {
    if (name === good || !(shown[selected] || isUnnamed)) return labelImage(name);
    lastClass.current = name;
    if (shown[selected]?.proposed) return change([...shapes, named(shown[selected], name)]), setSelected(shapes.length);
    change(shapes.map((shape, at) => (at === selected || !shape.label ? named(shape, name) : shape)));
  }
  useKeys({ y: proposals.length > 0 && detail && isShown && (() => accept(shown[selected]?.proposed ? [shown[selected]] : proposals)) }, { within });

  const subject = shown[selected] ?? shapes.find((shape) => !shape.label);
  const reference = overview.good_part && overview.good_part.id !== tile.id ? { src: overview.good_part.src } : undefined;
  return html`<div class="split editor">
    <${Viewer} src=${tile.src} shapes=${shown} onChange=${detail ? onChange : undefined} selected=${selected} onSelect=${select}
      heat=${shown.length ? undefined : found?.heat} reference=${reference} onShown=${() => setShown(true)} />
    <div class="stack">
      <div class="row">
        ${navigation}
        ${tile.id && html`<${UndoRedo} overview=${overview} within=${within} disabled=${isSaving} onChanged=${(next) => (onChanged(next), setSelected(null), load())} />`}
      </div>
      <${Problem} error=${error} />
      ${found && html`<p class="finding"><${Decision} value=${found.decision} /> <span class="muted">${result ? "Held out" : `Model ${overview.model}`}: ${found.reason}</span></p>`}
      ${proposal.error && html`<p class="muted">Model ${overview.model} proposes nothing. ${proposal.error.message}</p>`}
      ${!tile.id && html`<${Notice}>An operator answered this image on the line. Change that answer in History.<//>`}
      ${detail && html`
        <div>
          <h3>${subject ? "This shape is" : "This part is"}</h3>
          <small class="muted" id="saved">${isUnnamed ? "Not saved yet" : isSaving ? "Saving…" : !label ? "Not labelled yet"
            : detail.by ? `Saved by ${detail.by}${Date.parse(detail.time) ? `, ${when(detail.time)}` : ""}` : "As the folder labels it"}</small>
        </div>
        ${isUnnamed && html`<${Notice} tone="warn">Choose the shape's class, or delete it.<//>`}
        <${ClassPicker} classes=${classes} within=${within} current=${subject ? !subject.proposed && subject.label : label} disabled=${!isShown || busy}
          suggested=${!label && !subject && detail.image.suggestion} onPick=${pick} onClear=${label && (() => labelImage(null))} />
        <h3>Where</h3>
        ${shown.length === 0 && html`<p class="muted">Draw a box (B) or a polygon (P) round each defect, to teach the model where it is and how big.</p>`}
        <ul class="shape-list">
          ${shown.map((shape, at) => html`<li>
            <button type="button" class="button quiet" aria-pressed=${at === selected} onClick=${() => setSelected(at === selected ? null : at)}>
              <${Dot} colour=${shape.colour ?? "#ffd43b"} /><span class="clip">${shape.label ?? "No class"}</span><small class="muted">${shape.proposed ? "proposed" : shape.kind}</small>
            </button>
            ${shape.proposed ? html`<${Button} icon="check" shortcut=${proposals.length === 1 || at === selected ? "Y" : undefined} onClick=${() => accept([shape])}>Accept<//>`
              : html`<${Button} kind="quiet" icon="trash" title="Delete this shape" onClick=${() => (change(shapes.toSpliced(at, 1)), setSelected(null))} />`}
          </li>`)}
        </ul>
        ${proposals.length > 1 && html`<${Button} shortcut="Y" onClick=${() => accept(proposals)}>Accept ${plural(proposals.length, "proposal")}<//>`}`}
      <small class="muted path">${tile.name}</small>
    </div>
  </div>`;
}

/** Steps through `tiles` from `start`. `results`, if given, stand in for the newest model's. */
export function Editor({ tiles, results, start = 0, onClose }) {
  const [index, setIndex] = useState(start);
  const { overview, take } = useOverview();
  const [within, lastClass, guard] = [useRef(), useRef(), useRef(false)];
  const unlessUnsaved = (run) => () => (guard.current ? toast("Choose the shape's class first, or delete it.", { tone: "warn" }) : run());
  const step = (by) => tiles[index + by] && unlessUnsaved(() => setIndex(index + by));
  useKeys({ arrowleft: step(-1), arrowright: step(1) }, { within });
  useEffect(() => void (tiles[index + 1] && preload(tiles[index + 1].src)), [index]);
  const navigation = html`
    <${Button} icon="chevron-left" title="Previous image" shortcut="←" disabled=${!step(-1)} onClick=${step(-1)} />
    <${Button} icon="chevron-right" title="Next image" shortcut="→" disabled=${!step(1)} onClick=${step(1)} />
    <span class="grow muted">${index + 1} of ${tiles.length}</span>`;
  return html`<${Dialog} wide title=${fileName(tiles[index].name)} onClose=${unlessUnsaved(onClose)}>
    <span ref=${within} tabindex="-1" autofocus class="focus-rest"></span>
    ${overview && html`<${Sheet} key=${index} tile=${tiles[index]} result=${results?.[index]} overview=${overview} onChanged=${take}
      lastClass=${lastClass} within=${within} guard=${guard} navigation=${navigation} />`}
  <//>`;
}
