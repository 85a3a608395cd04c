// Label: select images that are alike, and give them one class.
import { api, connection } from "../api.js";
import { count, plural } from "../format.js";
import { go, link, toast } from "../state.js";
import { Badge, Button, Card, Empty, html, Icon, Notice, Page, Problem, Segments, Spinner, useAction, useEffect, useKeys, useRef, useState } from "../ui.js";
import { ClassEditor, ClassPicker, UndoRedo, useOverview } from "./classes.js";
import { colourOf, Dot, Running, sentence, signed } from "./common.js";
import { Editor } from "./editor.js";
import { Grid } from "./grid.js";

export { stylesheets } from "./common.js";

const VIEWS = [["likeness", "Groups"], ["unusual", "Unusual"], ["suggested", "Suggested"], ["labelled", "Labelled"]];
const FIRST = { likeness: 24, unusual: 96, suggested: 48, labelled: 24 }; // images of a group
const MOST = 2000; // images of a group that can be shown at once
const GROUPS = 8; // that are drawn at a time
const SIZES = [[84, "S"], [112, "M"], [230, "L"]];
const LONG = { timeout: 600_000 };

/** `wanted` says how many images to show of the groups that were opened further. */
function useGroups(view, search, wanted, version) {
  const [got, setGot] = useState({});
  const isUp = connection.use() === "ok";
  const asked = `${view} ${search}`;
  useEffect(() => {
    if (!isUp) return;
    const stop = new AbortController();
    const get = (more) => api.get("workbench/groups", { view, search, each: FIRST[view], ...more }, { signal: stop.signal });
    Promise.all([get(), ...Object.entries(wanted).map(([key, each]) => get({ key, each }))]).then(
      ([groups, ...longer]) => setGot({ asked, groups: groups.map((group) => longer.flat().find(({ key }) => key === group.key) ?? group) }),
      (error) => stop.signal.aborted || setGot({ asked, error }),
    );
    return () => stop.abort();
  }, [asked, wanted, version, isUp]);
  return got.asked === asked ? got : {};
}

function MoreGroups({ onSeen }) {
  const element = useRef();
  useEffect(() => {
    const sight = new IntersectionObserver((entries) => entries.at(-1).isIntersecting && onSeen());
    sight.observe(element.current);
    return () => sight.disconnect();
  });
  return html`<div ref=${element}><${Button} onClick=${onSeen}>More groups<//></div>`;
}

function Group({ group, overview, size, selection, onSelect, onOpen, onMore }) {
  const anchor = useRef(0);
  const ids = group.images.map(({ id }) => id);
  const chosen = ids.filter((id) => selection.has(id)).length;
  function toggle(at, { shiftKey }) {
    const from = shiftKey ? anchor.current : at;
    onSelect(ids.slice(Math.min(from, at), Math.max(from, at) + 1), !selection.has(ids[at]));
    anchor.current = at;
  }
  const caption = ({ suggestion, shapes, label }) => html`
    ${suggestion && suggestion !== group.suggestion && html`<span class="chip ${label ? "doubt" : ""}" title="A suggestion, which is not saved">
      <${Dot} colour=${colourOf(overview.classes, suggestion)} /><span class="clip">${suggestion}?</span></span>`}
    ${shapes > 0 && html`<span class="chip drawn" title=${plural(shapes, "shape")}><${Icon} name="pentagon" />${shapes}</span>`}`;
  const rest = group.count - ids.length;
  return html`<section class="group" aria-label=${group.title}>
    <header>
      <label class="whole">
        <input type="checkbox" aria-label="Select what is shown of ${group.title}" checked=${chosen === ids.length} indeterminate=${chosen > 0 && chosen < ids.length}
          onChange=${(event) => onSelect(ids, chosen < ids.length)} onClick=${(event) => event.detail && event.target.blur()} />
        <h2 class="clip">${group.title}</h2>
        <span class="muted">${rest ? `${count(ids.length)} of ${count(group.count)}` : count(group.count)}</span>
      </label>
      ${group.suggestion && group.key.startsWith("group") && html`<${Badge} tone="info" title="A suggestion, which is not saved"><${Icon} name="sparkles" /><span class="clip">${group.suggestion}?</span><//>`}
      <span class="grow"></span>
      ${rest > 0 && ids.length < MOST && html`<${Button} kind="quiet" onClick=${() => onMore(Math.min(MOST, 4 * ids.length))}>Show more<//>`}
    </header>
    <${Grid} tiles=${group.images} size=${size} aspect=${overview.aspect} selection=${selection} onToggle=${toggle} onOpen=${onOpen} caption=${caption} />
  </section>`;
}

function Nothing({ overview, view, search }) {
  if (search) return html`<${Empty} icon="search" title="No name holds “${search}”">This view has no such image.<//>`;
  if (!overview.images) return html`<${Empty} icon="folder" title="The folder holds no image">Put some in ${overview.folder}, and look for new images.<//>`;
  if (view === "labelled") return html`<${Empty} icon="tags" title="Nothing is labelled yet">Select images under Groups, and choose their class.<//>`;
  return html`<${Empty} icon="circle-check" title="Every image has a label">
    <div class="row"><${Button} href=${link("label", { view: "labelled" })}>Check them<//><${Button} kind="primary" href=${link("train")}>Go to Train<//></div>
  <//>`;
}

function Notices({ overview, onChanged }) {
  const { grouping, folder_names: names, notes, waiting } = overview;
  const [declined, setDeclined] = useState(localStorage.getItem("folder-names"));
  const [take, busy] = useAction(async () => onChanged(await signed("post", "labels/from-folders", {}, LONG)));
  const decline = () => (localStorage.setItem("folder-names", overview.folder), setDeclined(overview.folder));
  return html`
    ${grouping?.state === "running" && waiting > 0 && html`<${Card}><${Running} job=${grouping} /><//>`}
    ${grouping?.state === "failed" && html`<${Notice} tone="warn">The images could not be grouped: ${grouping.error}<//>`}
    ${names.length > 0 && declined !== overview.folder && html`<${Notice} actions=${html`<div class="row choices">
      <${Button} busy=${busy} onClick=${take}>Yes, label by folder<//><${Button} kind="quiet" onClick=${decline}>No<//></div>`}>
      <strong>Are these folders classes?</strong> ${names.slice(0, 8).join(", ")}${names.length > 8 && ` and ${count(names.length - 8)} more`}
    <//>`}
    ${notes.map((note) => html`<${Notice} tone="warn">${sentence(note)}<//>`)}`;
}

function Board({ overview, take, params }) {
  const first = useRef(overview.unlabelled || !overview.images ? "likeness" : "labelled").current;
  const [view, search] = [Object.hasOwn(FIRST, params.view) ? params.view : first, params.search ?? ""];
  const [picked, setPicked] = useState(new Set());
  const [wanted, setWanted] = useState({});
  const [drawn, setDrawn] = useState(GROUPS);
  const [size, setSize] = useState(Number(localStorage.getItem("tile-size")) || (innerWidth < 600 ? 84 : 112));
  const [open, setOpen] = useState(null); // the editor's tiles and its start, or "classes"
  const [round, setRound] = useState(0);
  const finder = useRef();

  // Images never move under a selection: news from a job or another window waits until it is gone.
  const news = `${overview.undo?.id} ${overview.waiting} ${overview.images} ${overview.grouping?.state}`;
  const seen = useRef(news);
  if (!picked.size && !open) seen.current = news;
  const { groups, error } = useGroups(view, search, wanted, `${round} ${seen.current}`);
  const tiles = groups?.flatMap((group) => group.images) ?? [];
  const selected = tiles.filter(({ id }) => picked.has(id));
  const guesses = new Set(selected.map(({ suggestion }) => suggestion).filter(Boolean));

  useEffect(() => (setPicked(new Set()), setDrawn(GROUPS), setWanted((old) => (Object.keys(old).length ? {} : old))), [view, search]);
  useEffect(() => {
    const fail = (failure) => toast(failure.message, { tone: "bad" });
    if (params.image) api.get(`workbench/images/${encodeURIComponent(params.image)}`).then(({ image }) => setOpen({ tiles: [image] }), fail);
  }, [params.image]);

  const changed = (next) => (take(next), setPicked(new Set()), setRound((old) => old + 1));
  const select = (ids, isOn) => setPicked((old) => (isOn ? old.union(new Set(ids)) : old.difference(new Set(ids))));
  const [label, busy] = useAction(async (name) => {
    const next = await signed("post", "labels", { images: selected.map(({ id }) => id), label: name }, LONG);
    if (next) changed(next);
  });
  const [rescan, isScanning] = useAction(async () => {
    const next = await api.post("workbench/rescan", undefined, LONG);
    changed(next);
    toast(`The folder holds ${plural(next.images, "image")}.`);
  });
  useKeys({ escape: picked.size > 0 && (() => setPicked(new Set())), "/": () => finder.current.focus() });
  const show = (more) => go("label", { view, search, ...more }, { replace: true });
  const close = () => (setOpen(null), take(), setRound(round + 1), params.image && show());
  const labelled = overview.images - overview.unlabelled;

  return html`<${Page} fill class="labelling" title="Label" lead="${count(labelled)} of ${plural(overview.images, "image")} labelled" actions=${html`
    <${UndoRedo} overview=${overview} onChanged=${changed} disabled=${busy} />
    <${Button} icon="refresh-cw" title="Look for new images" busy=${isScanning} onClick=${rescan} />
    <${Button} icon="pencil" title="Rename or merge classes" onClick=${() => setOpen("classes")} />`}>
    <${Notices} overview=${overview} onChanged=${changed} />
    <div class="row toolbar">
      <${Segments} label="View" options=${VIEWS} value=${view} onChange=${(next) => show({ view: next })} />
      <input ref=${finder} type="search" aria-label="Find by name" placeholder="Find by name" maxlength="200" defaultValue=${search} onChange=${(event) => show({ search: event.target.value })} />
      <${Segments} label="Picture size" options=${SIZES} value=${size} onChange=${(next) => (localStorage.setItem("tile-size", next), setSize(next))} />
    </div>
    <div class="split">
      <div class="groups" key=${view}>
        <${Problem} error=${error} />
        ${!groups && !error && html`<${Spinner} />`}
        ${groups?.length === 0 && html`<${Nothing} overview=${overview} view=${view} search=${search} />`}
        ${groups?.slice(0, drawn).map((group) => html`<${Group} key=${group.key} group=${group} overview=${overview} size=${size} selection=${picked} onSelect=${select}
          onOpen=${(start) => setOpen({ tiles: group.images, start })} onMore=${(each) => setWanted({ ...wanted, [group.key]: each })} />`)}
        ${groups?.length > drawn && html`<${MoreGroups} onSeen=${() => setDrawn(drawn + GROUPS)} />`}
      </div>
      <${Card} class="palette ${selected.length ? "" : "idle"}" title=${selected.length ? `Label ${plural(selected.length, "image")} as` : "Select images to label"}
        actions=${selected.length > 0 && html`<${Button} kind="quiet" icon="x" title="Select none" shortcut="Esc" onClick=${() => setPicked(new Set())} />`}>
        <${ClassPicker} classes=${overview.classes} suggested=${guesses.size === 1 && [...guesses][0]} disabled=${!selected.length || busy}
          onPick=${label} onClear=${view === "labelled" && (() => label(null))} />
        <p class="muted hint">Tick a group, click any image that does not belong, then choose a class. Double-click an image to look closer or draw on it.</p>
        ${labelled > 0 && html`<${Button} class="next" href=${link("train")} icon="arrow-right">Go to Train<//>`}
      <//>
    </div>
    ${open === "classes" && html`<${ClassEditor} classes=${overview.classes} onChanged=${changed} onClose=${() => setOpen(null)} />`}
    ${open?.tiles && html`<${Editor} ...${open} onClose=${close} />`}
  <//>`;
}

export default function Label({ params }) {
  const { overview, error, take } = useOverview(1500);
  if (overview && !error?.status) return html`<${Board} overview=${overview} take=${take} params=${params} />`;
  return html`<${Page} title="Label">${error ? html`<${Problem} error=${error} />` : html`<${Spinner} />`}<//>`;
}
