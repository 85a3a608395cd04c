// The list of classes, by which images and shapes are labelled.
import { api, useApi } from "../api.js";
import { count } from "../format.js";
import { toast } from "../state.js";
import { Button, classes as names, Dialog, Field, html, submitted, useAction, useKeys, useRef, useState } from "../ui.js";
import { colourOf, Dot, signed } from "./common.js";

/** The folder's counts and classes. `take` shows those that a change answered with. */
export function useOverview(every) {
  const { data, error, reload } = useApi("workbench/labels", {}, { every });
  const [taken, setTaken] = useState({});
  const overview = taken.over === data && data ? taken.overview : data;
  const latest = useRef();
  latest.current = data;
  const take = (next) => (next && setTaken({ over: latest.current, overview: next }), reload());
  return { overview, error, take };
}

export function UndoRedo({ overview, onChanged, within, disabled }) {
  const [turn, busy] = useAction(async (way) => {
    const step = overview[way];
    onChanged(await api.post(`workbench/labels/${way}`, { step: step.id }));
    toast(`${way === "undo" ? "Undone" : "Done again"}: ${step.what}`);
  });
  const [undo, redo] = ["undo", "redo"].map((way) => overview[way] && !disabled && (() => turn(way)));
  useKeys({ "ctrl+z": undo, "ctrl+shift+z": redo, "ctrl+y": redo }, { within });
  const button = (way, title, shortcut, run) =>
    html`<${Button} icon="${way}-2" title=${overview[way] ? `${title}: ${overview[way].what}` : title} aria-label=${title} shortcut=${shortcut}
      disabled=${!run || busy} onClick=${run || undefined} />`;
  return [button("undo", "Undo", "Ctrl+Z", undo), button("redo", "Redo", "Ctrl+Shift+Z", redo)];
}

/** `onPick(name)` labels. A class keeps its digit for good. Enter takes `suggested`. */
export function ClassPicker({ classes, current, suggested, disabled, onPick, onClear, within }) {
  const field = useRef();
  const pick = (name) => !disabled && (() => onPick(name));
  useKeys({
    ...Object.fromEntries(classes.filter(({ place }) => place < 10).map(({ place, name }) => [place, pick(name)])),
    enter: suggested && pick(suggested),
    n: !disabled && (() => field.current.focus()),
    0: !disabled && onClear,
  }, { within });
  function add({ name }, form) {
    if (disabled || !name.trim()) return;
    form.reset();
    field.current.blur();
    onPick(name.trim());
  }
  return html`<div class="picker">
    <div class="class-list" role="group" aria-label="Classes">
      ${classes.map(({ name, place, images }) => html`
        <button key=${name} type="button" class=${names("button class", name === suggested && "suggested")} disabled=${disabled}
          aria-label=${name} aria-pressed=${name === current || undefined} aria-keyshortcuts=${place < 10 ? place : undefined} onClick=${() => onPick(name)}>
          <${Dot} colour=${colourOf(classes, name)} /><span class="clip" title=${name}>${name}</span>
          <small>${name === suggested ? "suggested" : count(images)}</small>${place < 10 && html`<kbd>${place}</kbd>`}
        </button>`)}
    </div>
    <form class="new-class" onSubmit=${submitted(add)}>
      <input ref=${field} name="name" aria-label="A new class" placeholder="A new class" maxlength="100" autocomplete="off" disabled=${disabled}
        onKeyDown=${(event) => event.key === "Escape" && (event.preventDefault(), event.target.blur())} />
      <${Button} type="submit" disabled=${disabled}>Add<//>
      ${onClear && html`<${Button} icon="ban" title="Take the label away" shortcut="0" disabled=${disabled} onClick=${onClear} />`}
    </form>
  </div>`;
}

export function ClassEditor({ classes, onChanged, onClose }) {
  const [rename, busy] = useAction(async (old, name) => name.trim() !== old && onChanged(await signed("post", "labels/rename", { old, new: name })));
  const [forget] = useAction(async (name) => onChanged(await api.post("workbench/labels/forget", { name })));
  return html`<${Dialog} title="Classes" onClose=${onClose}>
    <p class="muted">To merge two classes, give one the other's name. Undo takes it back.</p>
    ${classes.map(({ name, images, is_good }) => html`
      <form key=${name} class="row class-row" onSubmit=${submitted((fields) => rename(name, fields.name))}>
        <${Field} label="${count(images)} labelled${is_good ? ", may pass" : ""}"><input name="name" defaultValue=${name} maxlength="100" required /><//>
        ${images > 0 ? html`<${Button} type="submit" busy=${busy}>Rename<//>`
          : html`<${Button} icon="trash" title="Remove ${name}" disabled=${is_good} onClick=${() => forget(name)} />`}
      </form>`)}
  <//>`;
}
