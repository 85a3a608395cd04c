// One logged part: its picture, the ways to answer it, and all that the log knows of it.
import { shortHash, when } from "../format.js";
import { Badge, Button, classes, Decision, Empty, Facts, html, Notice, useKeys, useLayoutEffect, useRef, useState } from "../ui.js";
import { Viewer } from "../viewer/viewer.js";
import { once, pictureOf, said, standing, who } from "./answering.js";
import { focusOf, Headline, nameOf, Scores, sentence, shapesOf } from "./result.js";

const CAUSES = {
  sample: "It passed, and was drawn at random for a check.",
  shadow: "The model in service and the shadow model disagree.",
};

export function PartViewer({ part, answering }) {
  if (!part.has_image) {
    const cause = { pass: "The images of passed parts are not kept.", error: "No image could be judged for this part." }[part.record.decision];
    return html`<div class="card"><${Empty} icon="image" title="No image">${cause ?? "It has made room for newer images."}<//></div>`;
  }
  const good = part.good_part;
  return html`<${Viewer} src=${answering.src} heat=${part.heat} focus=${focusOf(part.record)} onShown=${answering.onShown}
    shapes=${[...shapesOf(part.record), ...answering.outlines]} onChange=${(shapes) => answering.setOutlines(shapes.filter((each) => !each.proposed))}
    reference=${good && { src: pictureOf(good.key), caption: `${good.is_confirmed ? "Confirmed good" : "Passed"}, ${when(good.time)}` }} />`;
}

function Conflict({ conflict: { mine, theirs }, answering }) {
  const notice = useRef();
  useLayoutEffect(() => notice.current.focus(), []);
  return html`<div ref=${notice} id="conflict" class="conflict warn" role="alert" tabindex="-1">
    <h3>${who(theirs)} answered this part too</h3>
    <${Facts} rows=${[[who(theirs), `${said(theirs.label)}, at ${when(theirs.time)}`], ["You", said(mine.label)]]} />
    <p>The log keeps both answers. Which should count?</p>
    <div class="row">
      <${Button} onClick=${once(answering.giveWay)}>Keep theirs<//>
      <${Button} onClick=${once(answering.insist)}>Use mine<//>
    </div>
  </div>`;
}

/** It is always there, with or without a part, so that what is typed never runs as shortcuts. */
function OtherClass({ part, answering, within }) {
  const input = useRef();
  const [typed, setTyped] = useState("");
  useKeys({ n: () => input.current.focus() }, { within });
  const name = typed.replace(/\s+/g, " ").trim();
  function save(event) {
    event.preventDefault();
    const label = input.current.value.replace(/\s+/g, " ").trim();
    if (!label || !answering.answer(label, event)) return;
    setTyped("");
    input.current.blur();
  }
  return html`<form class="other-class" onSubmit=${save}>
    <input ref=${input} id="new-class" list="known-classes" maxlength="100" autocomplete="off" aria-label="Another class, or a new one"
      placeholder="Another class (N)" value=${typed} onInput=${(event) => setTyped(event.target.value)}
      onKeyDown=${(event) => event.key === "Escape" && (event.preventDefault(), event.target.blur())} />
    <datalist id="known-classes">${part?.choices.map(({ label }) => html`<option value=${label} />`)}</datalist>
    <${Button} type="submit" disabled=${!name} aria-disabled=${!answering.isReady}>Save<//>
  </form>`;
}

/** The buttons keep their places from one part to the next. `children` are more of them. */
export function Answers({ part, answering, within, children }) {
  const { answer, isReady, conflict, trouble } = answering;
  const isAnswerable = Boolean(part?.has_image);
  const [choices, guess] = [isAnswerable ? part.choices : [], isAnswerable && part.record.label];
  const now = part && standing(part.answers);
  useKeys({
    enter: guess && ((event) => answer(guess, event)),
    x: isAnswerable && ((event) => answer(null, event)),
    ...Object.fromEntries(choices.filter(({ digit }) => digit).map(({ digit, label }) => [digit, (event) => answer(label, event)])),
  }, { within });
  const giving = (label) => ({ "aria-disabled": !isReady, onClick: once((event) => answer(label, event)) });
  return html`<div id="answers" class=${classes("answers", !isAnswerable && "idle")} data-ready=${isReady ? part.record.id : undefined}>
    ${conflict && html`<${Conflict} conflict=${conflict} answering=${answering} />`}
    ${trouble && html`<${Notice} id="unsaved" tone="bad"><strong>Your answer is not saved yet.</strong> ${trouble} Trying again…<//>`}
    ${guess && !conflict && html`<${Button} id="confirm" kind="primary" shortcut="Enter" ...${giving(guess)}>Confirm ${guess}<//>`}
    ${isAnswerable && !conflict && html`<div id="choices" class=${classes("choices", choices.length > 6 && "many")}>
      ${choices.map(({ label, digit, is_good }) => html`
        <${Button} key=${label} class=${is_good && "good"} title=${label} shortcut=${digit ?? undefined}
          pressed=${now ? now.label === label : undefined} ...${giving(label)}>${label}<//>`)}
    </div>`}
    <${OtherClass} key="other" part=${part} answering=${answering} within=${within} />
    ${isAnswerable && !conflict && html`<div class="asides">
      <${Button} kind="quiet" shortcut="X" title="No label: it is not a part, or cannot be told" ...${giving(null)}>Set aside<//>${children}
    </div>`}
  </div>`;
}

export const PartHeadline = ({ part: { record } }) =>
  html`<${Headline} record=${record} notes=${[nameOf(record), record.view && `${record.view} view`]} />`;

/** `onOpen(key)` shows another view of the part. */
export function About({ part, onOpen }) {
  const { record, answers, views, shadows } = part;
  const now = standing(answers);
  return html`<div id="about" class="about">
    ${answers.length > 0 && html`<section>
      <h3>Answers</h3>
      <ol class="answered">${answers.toReversed().map((answer) => html`<li class=${classes(answer !== now && "muted")}>
        <span class="grow"><strong>${said(answer.label)}</strong> by ${who(answer)}, ${when(answer.time)}</span>
        ${answers.length > 1 && html`<${Badge} tone=${answer === now && "info"}>${answer === now ? "Counts" : answer.counts ? "Replaced" : "Conflict"}<//>`}
      </li>`)}</ol>
    </section>`}
    <section>
      <h3>Why</h3>
      <p>${CAUSES[record.queued] ?? sentence(record.reason)}</p>
      ${shadows.map((shadow) => html`<p class="row">
        <span class="grow">Shadow <code>${shortHash(shadow.model)}</code> says <strong>${shadow.label ?? "nothing"}</strong></span><${Decision} value=${shadow.decision} />
      </p>`)}
      <${Scores} record=${record} />
    </section>
    ${views.length > 1 && html`<section>
      <h3>Views of this part</h3>
      <div class="row">${views.map((view) => html`
        <${Button} pressed=${view.key === record.key} onClick=${() => onOpen(view.key)}>${view.view} <${Decision} value=${view.decision} /><//>`)}</div>
    </section>`}
    <section>
      <${Facts} rows=${[
        ["Part", record.part], ["Lot", record.lot], ["Station", record.station], ["Product", record.product], ["Time", when(record.time)],
        ["File", record.image], ["Model", record.model && html`<code>${shortHash(record.model)}</code>${record.provisional && " (provisional)"}`],
        ["In the log", `#${record.id}`],
      ]} />
    </section>
  </div>`;
}
