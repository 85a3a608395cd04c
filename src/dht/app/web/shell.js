// The frame round every screen: navigation, the connection's state, the token and the name.
import { api, connection, setToken, SILENCES } from "./api.js";
import { address, askOperator, dismiss, link, naming, operator, shared, toasts } from "./state.js";
import { Button, Dialog, Empty, Field, html, Icon, Notice, Spinner, submitted, useEffect, useErrorBoundary, useState } from "./ui.js";
import { render } from "./vendor/preact.js";

const BEAT = 1500; // ms between two checks of the service
const BEAT_PATIENCE = 4000;

const about = shared(null);

async function check() {
  try {
    const next = await api.get("app", {}, { timeout: BEAT_PATIENCE });
    if (JSON.stringify(next) !== JSON.stringify(about.get())) about.set(next);
    connection.set("ok");
  } catch (error) {
    if (error.status !== 401) connection.set(error.message === SILENCES.hung ? "hung" : "down");
  }
}

async function beat() {
  await check();
  setTimeout(beat, connection.get() === "ok" ? BEAT : BEAT / 3);
}

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const theme = shared();
function applyTheme() {
  theme.set(localStorage.getItem("theme") ?? (systemIsDark.matches ? "dark" : "light"));
  document.documentElement.dataset.theme = theme.get();
  dispatchEvent(new Event("themechange"));
}
systemIsDark.addEventListener("change", applyTheme);

const stylesheets = new Map();
function loadStylesheet(href) {
  if (!stylesheets.has(href)) {
    const element = Object.assign(document.createElement("link"), { rel: "stylesheet", href });
    stylesheets.set(href, new Promise((done) => (element.onload = element.onerror = done)));
    document.head.append(element);
  }
  return stylesheets.get(href);
}

/** A screen's module exports its component as the default, and may export `stylesheets`. */
function Screen({ module, params }) {
  const [loaded, setLoaded] = useState({});
  const [crash] = useErrorBoundary(reportError);
  useEffect(() => {
    import(`./${module}`)
      .then(async (exports) => {
        await Promise.all((exports.stylesheets ?? []).map(loadStylesheet));
        setLoaded({ Component: exports.default });
      })
      .catch((error) => setLoaded({ error }));
  }, []);
  if (crash || loaded.error) {
    return html`<${Empty} icon="triangle-alert" title="This screen could not be shown">
      <p>${(crash ?? loaded.error).message}</p>
      <${Button} icon="refresh-cw" onClick=${() => location.reload()}>Reload<//>
    <//>`;
  }
  return loaded.Component ? html`<${loaded.Component} params=${params} />` : html`<${Spinner} />`;
}

function Navigation({ screens, current }) {
  const groups = [...new Set(screens.map((screen) => screen.group))];
  const other = theme.use() === "dark" ? "light" : "dark";
  const name = operator.use();
  return html`<aside class="side">
    <div class="brand"><img src="page/icon.svg" alt="" /><span>dht-vision</span></div>
    <nav aria-label="Screens">
      ${groups.map((group) => html`
        ${groups.length > 1 && html`<h2>${group}</h2>`}
        ${screens.filter((screen) => screen.group === group).map((screen) => html`
          <a href=${link(screen.name)} aria-current=${screen === current ? "page" : undefined}><${Icon} name=${screen.icon} /><span>${screen.title}</span></a>`)}`)}
    </nav>
    <div class="side-foot">
      <${Button} id="operator" kind="quiet" icon="user" title="Change your name" aria-label="Change your name" onClick=${askOperator}>${name || "Name"}<//>
      <${Button} kind="quiet" icon=${other === "dark" ? "moon" : "sun"} title="Switch to the ${other} theme"
        onClick=${() => (localStorage.setItem("theme", other), applyTheme())} />
    </div>
  </aside>`;
}

function SignIn({ isRefused }) {
  const signIn = ({ token }) => (setToken(token.trim()), check());
  return html`<${Dialog} title="Sign in" id="sign-in">
    <form class="stack" onSubmit=${submitted(signIn)}>
      ${isRefused && html`<${Notice} tone="bad">That token is wrong. Check it, and try again.<//>`}
      <${Field} label="Token" hint="Ask whoever started the service. It is the value of DHT_TOKEN.">
        <input name="token" type="password" autocomplete="off" required autofocus />
      <//>
      <${Button} kind="primary" type="submit">Sign in<//>
    </form>
  <//>`;
}

const Naming = ({ done }) =>
  html`<${Dialog} title="Who is working here?" onClose=${() => done(null)}>
    <form class="stack" onSubmit=${submitted(({ name }) => done(name.replace(/\s+/g, " ").trim()))}>
      <${Field} label="Your name" hint="It is saved with everything that you answer or release.">
        <input name="name" defaultValue=${operator.get()} maxlength="100" pattern=".*\\S.*" autocomplete="off" required autofocus />
      <//>
      <${Button} kind="primary" type="submit">Continue<//>
    </form>
  <//>`;

const Toasts = () =>
  html`<div class="toasts">
    ${toasts.use().map((each) => html`<${Notice} key=${each.text} tone=${each.tone} actions=${html`
      ${each.action && html`<${Button} onClick=${() => (dismiss(each), each.action.run())}>${each.action.label}<//>`}
      <${Button} kind="quiet" icon="x" title="Dismiss" onClick=${() => dismiss(each)} />`}>${each.text}<//>`)}
  </div>`;

function Shell() {
  const screens = about.use()?.screens ?? [];
  const { screen, params } = address.use();
  const [state, named] = [connection.use(), naming.use()];
  const current = screens.find((each) => each.name === screen) ?? screens[0];
  useEffect(() => void (document.title = [current?.title, "dht-vision"].filter(Boolean).join(" · ")), [current]);
  return html`
    <${Navigation} screens=${screens} current=${current} />
    <div class="work">
      ${SILENCES[state] && html`<${Notice} id="connection" tone="bad">
        <strong>${SILENCES[state]}</strong> What you see may be out of date. This page carries on as soon as it is back.
      <//>`}
      <main>${current && html`<${Screen} key=${current.name} module=${current.module} params=${params} />`}</main>
    </div>
    <${Toasts} />
    ${named && html`<${Naming} done=${named} />`}
    ${["locked", "refused"].includes(state) && html`<${SignIn} isRefused=${state === "refused"} />`}`;
}

// A button that was clicked gives up the focus, so that Enter stays a screen's shortcut.
addEventListener("click", (event) => event.detail && event.target.closest("button, nav a")?.blur());
// A file that is dropped beside its target would take the page's place.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
applyTheme();
render(html`<${Shell} />`, document.body);
beat();
