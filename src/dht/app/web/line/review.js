// Review: the parts that the model could not decide, one at a time.
import { useApi } from "../api.js";
import { count, percent, plural, shortHash, when } from "../format.js";
import { go, link, operator, toast } from "../state.js";
import { Badge, Button, Card, Decision, Dialog, Empty, Facts, html, Notice, Page, Problem, Spinner, Stat, useEffect, useKeys, useRef, useState } from "../ui.js";
import { Thumbnail } from "../viewer/viewer.js";
import { once, pictureOf, said, useAnswering, who } from "./answering.js";
import { About, Answers, PartHeadline, PartViewer } from "./part.js";
import { AFTER, useQueue } from "./queue.js";
import { nameOf, stylesheet } from "./result.js";

export const stylesheets = [stylesheet];

const KEYS = [
  ["Enter", "Confirm the model's label"], ["1 to 9", "Choose a class"], ["N", "Type another class, or a new one"],
  ["X", "Set the part aside"], ["→", "Leave it for later"], ["U", "Go back one answer; again for the one before"],
  ["+ −", "Zoom"], ["W A S D", "Pan"], ["F", "Show the whole image"], ["Z", "Go to the defect"], ["H", "Heat"], ["O", "The model's outlines"],
  ["C", "Contrast"], ["G", "A good part beside it"], ["B, P, V", "Draw a box, draw a polygon, or move and edit"],
];

function Figures({ shift, awaiting }) {
  const { decisions } = shift ?? {};
  const parts = decisions && Object.values(decisions).reduce((a, b) => a + b);
  return html`<div class="figures">
    <${Stat} id="awaiting" label="Waiting" value=${count(awaiting)} />
    <${Stat} id="yield" label="Yield, 8 h" title=${decisions && `${count(decisions.pass)} of ${plural(parts, "part")} passed`} value=${percent(parts ? decisions.pass / parts : null)} />
    <${Stat} id="rejected" label="Rejected" value=${count(decisions?.reject)} />
    <${Stat} id="errors" label="Errors" tone=${decisions?.error > 0 && "bad"} value=${count(decisions?.error)} />
    <${Stat} id="escapes" label="Escapes" title="Defects among all the passed parts that were checked" tone=${shift?.escapes_found > 0 && "bad"}
      value=${shift?.models.length ? `${count(shift.escapes_found)} of ${count(shift.passes_checked)}` : "–"} />
  </div>`;
}

function Models({ shift: { models, changes } }) {
  const [isOpen, setOpen] = useState(false);
  const last = changes.at(-1);
  const isProvisional = models.some((model) => model.provisional);
  return html`
    <${Button} id="models" kind="quiet" onClick=${() => setOpen(true)}>
      ${isProvisional && html`<${Badge} tone="warn">Provisional model<//>`}
      ${last && html`<${Badge} tone="info">New model at ${when(last.time)}<//>`}
      ${!isProvisional && !last && html`<${Badge}>${models.length === 1 ? `Model ${shortHash(models[0].model)}` : models.length ? plural(models.length, "model") : "No model here"}<//>`}
    <//>
    ${isOpen && html`<${Dialog} title="Models in service" onClose=${() => setOpen(false)}>
      ${models.map((model) => html`<div class="stack">
        <${Facts} rows=${[["Product", model.product], ["Model", html`<code>${model.model}</code>`], ["Classes", model.classes.join(", ")]]} />
        ${model.notice && html`<${Notice} tone="warn">${model.notice}<//>`}
      </div>`)}
      ${models.length === 0 && html`<p class="muted">None is in service here.</p>`}
    <//>`}`;
}

/** The gravest comes first, and the rest are folded so that the picture keeps its room. */
function Alerts({ alerts }) {
  const [isOpen, setOpen] = useState(false);
  const more = alerts.length > 1 && html`<${Button} kind="quiet" aria-expanded=${isOpen} onClick=${() => setOpen(!isOpen)}>${isOpen ? "Less" : `${alerts.length - 1} more`}<//>`;
  return html`<${Notice} tone="warn" actions=${more}>${alerts.slice(0, isOpen ? undefined : 1).map((alert) => html`<p>${alert}</p>`)}<//>`;
}

const isOverruled = ({ own, standing }) => standing && standing.label !== own.label;

/** Tells of each of the operator's answers that somebody else changes while the page is open. */
function useOverruled(recent, open) {
  const known = useRef(new Map()).current;
  useEffect(() => {
    for (const each of recent ?? []) {
      const { own, standing, key, id } = each;
      if (isOverruled(each) && own.counts && known.has(key) && known.get(key) !== standing.time) {
        const text = `${who(standing)} changed your answer for #${id} from ${said(own.label)} to ${said(standing.label)}.`;
        toast(text, { tone: "warn", action: { label: "Look", run: () => open.current(key) } });
      }
      known.set(key, standing?.time);
    }
  }, [recent]);
  return (key) => known.set(key, null);
}

/** What the line is doing, while there is nothing to answer. */
function Latest({ product }) {
  const rows = useApi("history", { product, limit: 12 }, { every: 2000 }).data?.rows;
  return html`<section id="latest" class="listing">
    <h2>Latest results</h2>
    ${rows?.map(({ record }) => html`<a href=${link("history", { product, part: record.key })}>
      <span class="clip grow">${nameOf(record)}</span><small class="muted clip">${when(record.time)}</small><${Decision} value=${record.decision} />
    </a>`)}
    ${rows?.length === 0 && html`<p class="muted">No part has been inspected yet.</p>`}
  </section>`;
}

const Recent = ({ recent, current, onOpen }) =>
  html`<nav id="recent" class="recent" aria-label="Your last answers">
    <h2>Your last answers</h2>
    ${recent.map((each) => html`
      <button key=${each.key} type="button" aria-pressed=${each.key === current} title="Change the answer for ${nameOf(each)}" onClick=${() => onOpen(each.key)}>
        <${Thumbnail} src=${pictureOf(each.key)} />
        <span>
          <strong class="clip">${said(each.standing?.label)}</strong>
          <small class="clip ${isOverruled(each) ? "overruled" : "muted"}">${isOverruled(each) ? `by ${who(each.standing)}` : nameOf(each)}</small>
        </span>
      </button>`)}
    ${recent.length > 0 ? html`<a href=${link("history", { review: "answered" })}>All answers</a>` : html`<p class="muted">None yet. You can change any of them here.</p>`}
  </nav>`;

export default function Review({ params: { product } }) {
  const name = operator.use();
  const shift = useApi("shift", { product }, { every: 2000, keep: true });
  const recent = useApi(name && "answers", { operator: name }, { every: 3000 });
  const queue = useQueue(product);
  const [last, setLast] = useState(null);
  const [hasKeys, setHasKeys] = useState(false);
  const { part = null } = queue;
  const opener = useRef();
  const watch = useOverruled(recent.data, opener);
  const answering = useAnswering(part, (saved) => {
    setLast(saved);
    queue.advance();
    if (saved) (watch(saved.key), setTimeout(recent.reload, AFTER));
  }, queue.isLeaving);
  const open = (opener.current = (key) => answering.isBusy || queue.open(key));
  const moveOn = () => part && !answering.isBusy && !queue.isLeaving && (queue.isVisit ? queue.advance() : queue.leaveForLater());

  // The last answer may not be in the list yet.
  const answered = [...new Set([last?.key, ...(recent.data ?? []).map((each) => each.key)].filter(Boolean))];
  const previous = answered[queue.isVisit ? answered.indexOf(part.record.key) + 1 : 0];
  useKeys({ arrowright: moveOn, u: previous && (() => open(previous)), "?": () => setHasKeys(true) });
  useEffect(() => {
    if (!queue.isGone || answering.isBusy) return;
    toast("The service now writes to another log, so the queue starts again.", { tone: "warn" });
    setLast(null);
    queue.advance();
  }, [queue.isGone]);

  // Of the two counts, the one that came last.
  const awaiting = useRef({}).current;
  if (awaiting.shift !== shift.data) Object.assign(awaiting, { shift: shift.data, count: shift.data?.awaiting });
  if (awaiting.part !== part) Object.assign(awaiting, { part, count: queue.awaiting ?? awaiting.count });

  const products = shift.data?.products ?? [];
  const actions = html`
    <${Figures} shift=${shift.data} awaiting=${awaiting.count} />
    ${shift.data && html`<${Models} shift=${shift.data} />`}
    ${(products.length > 1 || product) && html`
      <select aria-label="Product" value=${product ?? ""} disabled=${answering.isBusy} onChange=${(event) => (event.target.blur(), go("review", { product: event.target.value }))}>
        <option value="">All products</option>${[...new Set([...products, product ?? products[0]])].map((each) => html`<option value=${each}>${each}</option>`)}
      </select>`}
    <${Button} class="for-keyboards" kind="quiet" icon="keyboard" title="Keys" shortcut="?" onClick=${() => setHasKeys(true)} />`;

  return html`<${Page} class="review" title="Review" actions=${actions} fill>
    <div id="alerts" class="alerts">
      <${Problem} error=${queue.error ?? shift.error} />${shift.data?.alerts.length > 0 && html`<${Alerts} alerts=${shift.data.alerts} />`}
    </div>
    <div class="split">
      ${part ? html`<${PartViewer} part=${part} answering=${answering} />` : html`<div class="card">
        ${queue.part === undefined ? html`<${Spinner} />` : html`<${Empty} icon="circle-check" title=${queue.awaiting ? "The rest is with others" : "Nothing awaits review"}>
          ${queue.awaiting ? "Every waiting part is on somebody else's screen. " : ""}New parts appear here by themselves.
        <//>`}
      </div>`}
      <${Card} key="panel" class="panel">
        ${part ? html`<${PartHeadline} part=${part} />` : queue.part === null && html`<${Latest} product=${product} />`}
        <${Answers} key="answers" part=${part} answering=${answering}>
          <${Button} kind="quiet" shortcut="→" onClick=${once(moveOn)}>${queue.isVisit ? "To the queue" : "Later"}<//>
        <//>
        ${part && !part.has_image && html`<${Button} shortcut="→" onClick=${once(moveOn)}>${queue.isVisit ? "To the queue" : "Later"}<//>`}
        <p id="status" class="status muted" role="status">
          ${last && html`<span class="clip">#${last.id} ${last.stands ? "is saved" : "stays"} as <strong>${said(last.label)}</strong></span>
            <${Button} kind="quiet" shortcut="U" onClick=${() => open(last.key)}>Change<//>`}
        </p>
        ${queue.other != null && html`<${Notice} tone="warn">${queue.other || "Somebody else"} has this part open too.<//>`}
        ${part && html`<${About} part=${part} onOpen=${open} />`}
      <//>
    </div>
    <${Recent} recent=${recent.data ?? []} current=${queue.isVisit && part.record.key} onOpen=${open} />
    ${hasKeys && html`<${Dialog} title="Keys" onClose=${() => setHasKeys(false)}>
      <${Facts} rows=${KEYS.map(([key, meaning]) => [html`<kbd>${key}</kbd>`, meaning])} />
    <//>`}
  <//>`;
}
