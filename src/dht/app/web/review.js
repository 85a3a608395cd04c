// Names come from users, so they reach the page only as textContent or value, never as markup.
const $ = (id) => document.getElementById(id);
const percent = (share) => (share === null ? "n/a" : `${(100 * share).toFixed(1)}%`);
const make = (tag, text, more = {}) => Object.assign(document.createElement(tag), { textContent: text }, more);

const DOUBLE_CLICK = 400; // ms
const PATIENCE = 30_000; // ms for the service to answer

let log = null; // the identity of the log that the service writes to
let classes = [];
let item = null; // on show; set only once its picture is, so no key labels an unseen image
let last = null;
let heatmap = true;
let busy = false;
let clicked = -Infinity; // when a click last gave an answer
let trials = 0;

async function call(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`v1/${path}`, { ...options, headers, signal: AbortSignal.timeout(PATIENCE) });
  $("sign-in").hidden = response.status !== 401;
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

async function alone(action) {
  if (busy) return;
  busy = true;
  try {
    await action();
  } catch (error) {
    $("status").textContent = `That did not work: ${error.message}`;
  } finally {
    busy = false;
  }
}

// By the second click of a double click, the next part may be on show.
const once = (action) => (event) => {
  if (event.detail > 1 || event.timeStamp - clicked < DOUBLE_CLICK) return;
  clicked = event.timeStamp;
  alone(action);
};

function choice(key, text, name) {
  const button = make("button", ` ${text}`, { onclick: once(() => item && label(name)) });
  if (key) button.prepend(make("kbd", key));
  return button;
}

async function show(next) {
  if (next) {
    const picture = await (await call(`inspections/${next.id}/image?heatmap=${heatmap}&key=${next.key}`)).blob();
    item = null;
    URL.revokeObjectURL($("picture").src);
    $("picture").src = URL.createObjectURL(picture);
    await $("picture").decode();
    $("guess").textContent = `${next.label}, ${percent(next.confidence)}`;
    $("why").textContent = next.queued === "sample" ? "It passed, and was drawn at random for a check." : `Here because: ${next.reason}.`;
    const tags = ["part", "lot", "station"].filter((tag) => next[tag]).map((tag) => `${tag} ${next[tag]}`);
    $("about").textContent = [`#${next.id}`, next.image, ...tags, new Date(next.time).toLocaleString()].filter(Boolean).join(" · ");
    const others = classes.map((name, index) => choice(index < 9 && `${index + 1}`, name, name));
    $("choices").replaceChildren(choice("Enter", `Confirm ${next.label}`, next.label), ...others);
  }
  item = next ?? null;
  $("item").hidden = !item;
  $("empty").hidden = Boolean(item);
}

async function advance(after) {
  const [next] = await (await call(`queue?after=${after}&limit=1`)).json();
  await (next || !after ? show(next) : advance(0));
}

async function label(name) {
  const part = item;
  const body = JSON.stringify({ label: name, key: part.key, operator: $("operator").value.trim() || null });
  const headers = { "Content-Type": "application/json" };
  const saved = await (await call(`inspections/${part.id}/label`, { method: "PUT", headers, body })).json();
  if (saved.label && !classes.includes(saved.label)) classes.push(saved.label);
  last = part;
  item = null;
  const { replaced } = saved;
  const before = replaced && `${replaced.operator ?? "Someone"} had ${replaced.label ? `answered ${replaced.label}` : "set it aside"}; the log keeps both.`;
  $("status").textContent = `#${part.id} is ${saved.label ? `saved as ${saved.label}` : "set aside"}. ${before ?? ""}`;
  $("undo").hidden = false;
  await advance(part.id);
}

const keys = {
  enter: () => item && label(item.label),
  x: () => item && label(null),
  arrowright: () => item && advance(item.id),
  u: () => last && show(last),
  h: () => {
    heatmap = !heatmap;
    return item && show(item);
  },
};
for (let digit = 1; digit <= 9; digit++) keys[digit] = () => item && classes[digit - 1] && label(classes[digit - 1]);

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (key === "escape") document.activeElement.blur();
  const isTyping = event.target.matches("input") || (key === "enter" && event.target.matches("button"));
  if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key !== "n" && !Object.hasOwn(keys, key)) return;
  event.preventDefault();
  if (key === "n") $("new-class").focus(); // even while busy, or what is typed would run as keys
  else alone(keys[key]);
});
addEventListener("pointerup", (event) => event.target.closest("button")?.blur()); // so Enter confirms
for (const button of document.querySelectorAll("[data-key]")) button.onclick = once(keys[button.dataset.key]);

$("naming").onsubmit = (event) => {
  event.preventDefault();
  const name = $("new-class").value.trim();
  if (!name || !item || busy) return;
  $("new-class").value = "";
  $("new-class").blur();
  alone(() => label(name));
};
$("operator").value = localStorage.getItem("operator") ?? "";
$("operator").oninput = () => localStorage.setItem("operator", $("operator").value);
$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
};

async function tryImage(file) {
  if (!file) return;
  const body = new FormData();
  body.append("image", file);
  const trial = ++trials; // answers may come back in another order
  $("tried").hidden = true;
  $("answer").textContent = `${file.name}: …`;
  try {
    const result = await (await call("try", { method: "POST", body })).json();
    if (trial !== trials) return;
    Object.assign($("tried"), { src: result.overlay, hidden: false });
    const decision = make("span", result.decision, { className: result.decision });
    $("answer").replaceChildren(`${file.name}: `, decision, ` ${result.label}, ${percent(result.confidence)} (${result.reason})`);
  } catch (error) {
    if (trial !== trials) return;
    $("answer").replaceChildren(`${file.name}: `, make("span", "error", { className: "error" }), ` ${error.message}`);
  }
}
$("file").onchange = () => tryImage($("file").files[0]);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  tryImage(event.dataTransfer.files[0]);
});

function row(result) {
  const name = result.part ?? result.image?.split(/[\\/]/).pop() ?? `#${result.id}`;
  const line = document.createElement("tr");
  line.append(
    make("td", new Date(result.time).toLocaleTimeString()),
    make("td", name, { title: name }),
    make("td", result.decision, { className: result.decision, title: result.reason }),
    make("td", result.label ?? ""),
  );
  return line;
}

function alertOf(messages) {
  if ($("alerts").textContent !== messages.join("")) $("alerts").replaceChildren(...messages.map((text) => make("p", text)));
}

async function refresh() {
  try {
    const line = await (await call("summary")).json();
    if (log && log !== line.log) {
      $("status").textContent = "The service now writes to another log, so the queue starts again.";
      $("undo").hidden = true;
      [last, classes] = [null, []];
      await show(null);
    }
    log = line.log;
    const count = Object.values(line.decisions).reduce((a, b) => a + b);
    if (JSON.stringify(line.classes) !== JSON.stringify(classes)) {
      classes = [...new Set([...classes, ...line.classes])]; // a digit keeps its meaning
      $("known").replaceChildren(...classes.map((value) => make("option", "", { value })));
    }
    $("window").textContent = `Yield, last ${count}`;
    $("yield").textContent = percent(line.yield);
    $("reject").textContent = line.decisions.reject;
    $("error").textContent = line.decisions.error;
    $("awaiting").textContent = line.awaiting;
    $("escapes").textContent = `${line.escapes_found} of ${line.passes_checked}`;
    $("model").textContent = line.model.slice(0, 8);
    $("recent").replaceChildren(...line.recent.map(row));
    Object.assign($("provisional"), { textContent: line.status.notice ?? "", hidden: !line.provisional });
    alertOf(line.alerts);
    if (!item) await alone(() => (line.awaiting ? advance(0) : show(null)));
  } catch (error) {
    alertOf($("sign-in").hidden ? [`The service does not answer: ${error.message}`] : []);
  }
  setTimeout(refresh, 1000);
}
refresh();
