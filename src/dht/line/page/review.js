// Names come from users, so they reach the page only as textContent or value, never as markup.
const $ = (id) => document.getElementById(id);
const percent = (share) => (share === null ? "n/a" : `${(100 * share).toFixed(1)}%`);
const make = (tag, text, more = {}) => Object.assign(document.createElement(tag), { textContent: text }, more);

let classes = [];
let item = null; // on show; set only once its picture is, so no key labels an unseen image
let last = null;
let heatmap = true;
let busy = false;

async function call(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`v1/${path}`, { ...options, headers });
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

function choice(key, text, name) {
  const button = make("button", ` ${text}`, { onclick: () => alone(() => label(name)) });
  if (key) button.prepend(make("kbd", key));
  return button;
}

async function show(next) {
  if (next) {
    const picture = await (await call(`inspections/${next.id}/image?heatmap=${heatmap}`)).blob();
    URL.revokeObjectURL($("picture").src);
    $("picture").src = URL.createObjectURL(picture);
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
  const body = JSON.stringify({ label: name });
  const headers = { "Content-Type": "application/json" };
  const saved = await (await call(`inspections/${item.id}/label`, { method: "PUT", headers, body })).json();
  if (saved.label && !classes.includes(saved.label)) classes.push(saved.label);
  last = item;
  $("status").textContent = saved.label ? `#${item.id} is saved as ${saved.label}.` : `#${item.id} is set aside.`;
  $("undo").hidden = false;
  await advance(item.id);
}

const keys = {
  enter: () => item && label(item.label),
  x: () => item && label(null),
  arrowright: () => item && advance(item.id),
  u: () => last && show(last),
  n: () => $("new-class").focus(),
  h: () => {
    heatmap = !heatmap;
    return show(item);
  },
};
for (let digit = 1; digit <= 9; digit++) keys[digit] = () => item && classes[digit - 1] && label(classes[digit - 1]);

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (key === "escape") document.activeElement.blur();
  const isTyping = event.target.matches("input") || (key === "enter" && event.target.matches("button"));
  if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey || !(key in keys)) return;
  event.preventDefault();
  alone(keys[key]);
});
addEventListener("pointerup", (event) => event.target.closest("button")?.blur()); // so Enter confirms
for (const button of document.querySelectorAll("[data-key]")) button.onclick = () => alone(keys[button.dataset.key]);

$("naming").onsubmit = (event) => {
  event.preventDefault();
  const name = $("new-class").value.trim();
  if (!name || !item) return;
  alone(async () => {
    await label(name);
    $("new-class").value = "";
    $("new-class").blur();
  });
};
$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
};

async function tryImage(file) {
  if (!file) return;
  const body = new FormData();
  body.append("image", file);
  $("tried").hidden = true;
  try {
    const result = await (await call("try", { method: "POST", body })).json();
    Object.assign($("tried"), { src: result.overlay, hidden: false });
    const decision = make("span", result.decision, { className: result.decision });
    $("answer").replaceChildren(decision, ` ${result.label}, ${percent(result.confidence)} (${result.reason})`);
  } catch (error) {
    $("answer").replaceChildren(make("span", "error", { className: "error" }), ` ${error.message}`);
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
    alertOf(line.alerts);
    if (!item && line.awaiting) await alone(() => advance(0));
  } catch (error) {
    alertOf($("sign-in").hidden ? [`The service does not answer: ${error.message}`] : []);
  }
  setTimeout(refresh, 1000);
}
refresh();
